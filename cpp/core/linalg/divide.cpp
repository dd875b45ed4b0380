// Taking a matrix of rank one off the middle leaves two halves that are not coupled. In the basis
// of their eigenvectors the whole is diag(values) + z z', which the secular equation solves.
#include "core/linalg/divide.hpp"

#include <cmath>
#include <limits>

#include "core/linalg/product.hpp"
#include "core/linalg/secular.hpp"

namespace gramfit {
namespace {

constexpr Index kRowsPerTask = 16;
// Below this many rows, packing them for a product costs more than it saves.
constexpr Index kLeastProductRows = 24;

// An eigenvector of one half. Deflation can mix it with one of the other.
struct Mode {
  Index row;
  double z;
  bool in_half[2];
};

template <class Visit>
void each_row(Context context, Index count, double cost, Visit visit) {
  context.team.run(ceil_div(count, kRowsPerTask), cost, [&](Index task, int) {
    for (Index i = task * kRowsPerTask; i < lesser(count, (task + 1) * kRowsPerTask); ++i) visit(i);
  });
}

// The modes that z couples, by rising value. The others are eigenvectors already: those with no
// part in z, and one of each pair of equal values, once the pair is turned to give it none.
std::vector<Mode> deflate(std::vector<Mode> modes, double* values, Matrix vectors, double z_norm,
                          double negligible) {
  std::sort(modes.begin(), modes.end(), [&](const Mode& a, const Mode& b) {
    return std::pair(values[a.row], a.row) < std::pair(values[b.row], b.row);
  });
  std::vector<Mode> coupled;
  for (const Mode& mode : modes) {
    if (std::abs(mode.z) * z_norm <= negligible) continue;
    if (coupled.empty()) {
      coupled.push_back(mode);
      continue;
    }
    Mode& last = coupled.back();
    const double gap = values[mode.row] - values[last.row];
    if (std::abs(gap * mode.z * last.z) > negligible * (mode.z * mode.z + last.z * last.z)) {
      coupled.push_back(mode);
      continue;
    }
    const double radius = std::hypot(mode.z, last.z), cos = mode.z / radius, sin = last.z / radius;
    for (Index j = 0; j < vectors.cols; ++j) {
      const double a = vectors[last.row][j], b = vectors[mode.row][j];
      vectors[last.row][j] = cos * a - sin * b;
      vectors[mode.row][j] = sin * a + cos * b;
    }
    values[last.row] += sin * sin * gap;
    values[mode.row] -= sin * sin * gap;
    last = {
        mode.row, radius, {last.in_half[0] || mode.in_half[0], last.in_half[1] || mode.in_half[1]}};
  }
  return coupled;
}

// In one half of the columns, row j becomes the sum of the rows i times z[i] / (root j - pole i).
void recombine(Context context, const std::vector<Mode>& modes, const double* poles,
               const Root* roots, int half, Matrix part) {
  const auto count = static_cast<Index>(modes.size());
  std::vector<Index> present;
  for (Index i = 0; i < count; ++i) {
    if (modes[i].in_half[half]) present.push_back(i);
  }
  const auto depth = static_cast<Index>(present.size());
  const OwnedMatrix shares(depth, count), before(depth, part.cols), after(count, part.cols);
  each_row(context, depth, cost_of(4 * depth * count), [&](Index p) {
    const Index i = present[p];
    const double z = modes[i].z, pole = poles[i];
    for (Index j = 0; j < count; ++j) shares[p][j] = z / roots[j].minus(pole);
    std::copy_n(part[modes[i].row], part.cols, before[p]);
  });
  if (count >= kLeastProductRows) {
    touch(context, after);
    add_product(context, 1, shares.table(), before.table(), after);
  } else {
    for (Index p = 0; p < depth; ++p) {
      for (Index j = 0; j < count; ++j) {
        context.kernels.axpy(shares[p][j], before[p], after[j], part.cols);
      }
    }
  }
  for (Index j = 0; j < count; ++j) std::copy_n(after[j], part.cols, part[modes[j].row]);
}

void merge(Context context, std::vector<Mode> modes, double* values, Matrix vectors, Index middle) {
  const auto count = static_cast<Index>(modes.size());
  const Index n = vectors.cols;
  std::vector<double> poles(count), weights(count);
  for (Index i = 0; i < count; ++i) {
    poles[i] = values[modes[i].row];
    weights[i] = modes[i].z * modes[i].z;
  }
  const SecularEquation equation{poles.data(), weights.data(), count};
  std::vector<Root> roots(count);
  each_row(context, count, cost_of(count * (4 * count + 400)),
           [&](Index j) { roots[j] = equation.root_above(context.kernels, j); });
  each_row(context, count, cost_of(3 * count * count), [&](Index i) {
    modes[i].z = std::copysign(std::sqrt(equation.implied_weight(roots.data(), i)), modes[i].z);
  });
  recombine(context, modes, poles.data(), roots.data(), 0, vectors.block(0, 0, n, middle));
  recombine(context, modes, poles.data(), roots.data(), 1, vectors.block(0, middle, n, n - middle));
  each_row(context, count, cost_of(count * n), [&](Index j) {
    double* row = vectors[modes[j].row];
    const double factor = 1 / std::sqrt(context.kernels.dot(row, row, n));
    for (Index i = 0; i < n; ++i) row[i] *= factor;
    values[modes[j].row] = roots[j].value();
  });
}

// The eigenvectors of a block, from those of its rows before and after `middle`.
void join(Context context, double* values, double coupling, Matrix vectors, Index middle,
          double negligible) {
  const double root = std::sqrt(std::abs(coupling));
  std::vector<Mode> modes(vectors.rows);
  for (Index i = 0; i < vectors.rows; ++i) {
    modes[i] = i < middle
                   ? Mode{i, root * vectors[i][middle - 1], {true, false}}
                   : Mode{i, std::copysign(root, coupling) * vectors[i][middle], {false, true}};
  }
  merge(context, deflate(std::move(modes), values, vectors, std::sqrt(2.0) * root, negligible),
        values, vectors, middle);
}

}  // namespace

void divide_and_conquer(Context context, double* diagonal, const double* beside, Matrix vectors) {
  const Index n = vectors.rows;
  double norm = 0;
  for (Index i = 0; i < n; ++i) norm = std::max(norm, std::abs(diagonal[i]) + std::abs(beside[i]));
  const double negligible = norm * std::numeric_limits<double>::epsilon();
  const auto coupling = [&](Index i) { return std::abs(beside[i]) > negligible ? beside[i] : 0; };
  for (Index i = 0; i < n; ++i) {
    vectors[i][i] = 1;
    diagonal[i] -= std::abs(coupling(i)) + (i ? std::abs(coupling(i - 1)) : 0);
  }
  Index blocks = 1;
  while (2 * blocks < n) blocks *= 2;
  for (; blocks > 0; blocks /= 2) {
    const auto join_block = [&](Context with, Index block) {
      const auto edge = [&](Index halves) { return (2 * block + halves) * n / (2 * blocks); };
      const Index first = edge(0), middle = edge(1), size = edge(2) - first;
      if (middle == first || middle == first + size || coupling(middle - 1) == 0) return;
      join(with, diagonal + first, coupling(middle - 1), vectors.block(first, first, size, size),
           middle - first, negligible);
    };
    if (blocks < context.team.size()) {
      for (Index block = 0; block < blocks; ++block) join_block(context, block);
      continue;
    }
    context.team.run(blocks, cost_of(n * (10 * n / blocks + 500)), [&](Index block, int) {
      Team alone(1);
      join_block({context.kernels, alone}, block);
    });
  }
}

}  // namespace gramfit
