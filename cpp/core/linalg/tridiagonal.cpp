#include "core/linalg/tridiagonal.hpp"

#include "core/linalg/product.hpp"
#include "core/linalg/reflector.hpp"

namespace gramfit {
namespace {

constexpr Index kReduceBlock = 32;
constexpr Index kBasisBlock = 96;
// Enough rows to repay packing the reflections for each band.
constexpr Index kMostBand = 384;
constexpr Index kMostParts = 16;
constexpr Index kLeastRowsPerPart = 96;

// The reflections of a block have changed A by -(v w' + w v') each, which is not yet applied.
struct Pending {
  Matrix v;
  Matrix w;
  Index count;
};

// out = A x, on the leading n rows and columns. Parts of equal area each make their own sum.
void multiply(Context context, Matrix a, Pending pending, Index n, const double* x, Matrix parts,
              double* out) {
  const Kernels& kernels = context.kernels;
  const Index count = std::clamp<Index>(n / kLeastRowsPerPart, 1, kMostParts);
  const auto edge = [&](Index part) {
    const double share = std::sqrt(static_cast<double>(part) / static_cast<double>(count));
    return lesser(n, round_up(static_cast<Index>(static_cast<double>(n) * share), 8));
  };
  context.team.run(count, cost_of(n * (n / 2 + 4 * pending.count)), [&](Index task, int) {
    // Going back and forth finds the rows of the last product still in cache.
    const Index part = n % 2 ? task : count - 1 - task;
    double* sum = parts[part];
    std::fill_n(sum, n, 0.0);
    kernels.symmetric_rows(a.data, a.stride, edge(part), edge(part + 1), x, sum);
    for (Index p = part; p < pending.count; p += count) {
      kernels.axpy(-kernels.dot(pending.w[p], x, n), pending.v[p], sum, n);
      kernels.axpy(-kernels.dot(pending.v[p], x, n), pending.w[p], sum, n);
    }
  });
  std::copy_n(parts[0], n, out);
  for (Index part = 1; part < count; ++part) kernels.axpy(1, parts[part], out, n);
}

}  // namespace

// Works from the last row up, and leaves reflection i in a[i][0, i).
void tridiagonalise(Context context, Matrix a, double* diagonal, double* beside, double* tau) {
  const Kernels& kernels = context.kernels;
  // Holds v, w, v: the update is then one product of its first two thirds with its last two.
  const OwnedMatrix stack(3 * kReduceBlock, a.rows), parts(kMostParts, a.rows);
  for (Index end = a.rows; end > 0; end -= kReduceBlock) {
    Pending pending{stack, stack.block(kReduceBlock, 0, kReduceBlock, a.rows), 0};
    const Index first = std::max<Index>(end - kReduceBlock, 0);
    for (Index i = end - 1; i >= first; --i, ++pending.count) {
      for (Index p = 0; p < pending.count; ++p) {
        kernels.axpy(-pending.v[p][i], pending.w[p], a[i], i + 1);
        kernels.axpy(-pending.w[p][i], pending.v[p], a[i], i + 1);
      }
      diagonal[i] = a[i][i];
      if (i == 0) return;
      const Reflection reflection = make_reflection(kernels, a[i], i, i - 1);
      beside[i - 1] = reflection.image;
      tau[i] = reflection.tau;
      double* w = pending.w[pending.count];
      multiply(context, a, pending, i, a[i], parts, w);
      for (Index j = 0; j < i; ++j) w[j] *= tau[i];
      kernels.axpy(-tau[i] / 2 * kernels.dot(w, a[i], i), a[i], w, i);
      std::copy_n(a[i], i, pending.v[pending.count]);
      std::copy_n(a[i], i, stack[2 * kReduceBlock + pending.count]);
    }
    add_product(context, -1, stack.block(0, 0, 2 * kReduceBlock, first).table(),
                stack.block(kReduceBlock, 0, 2 * kReduceBlock, first).table(),
                a.block(0, 0, first, first), Shape::lower);
  }
}

// B = H(1) H(2) ... H(n - 1). A run of reflections multiplies out to I - V' Y, where
// y[p] = tau[p] (v[p] - sum over q > p of (v[p] . v[q]) y[q]).
void reflect_back(Context context, Matrix a, const double* tau, Matrix rows) {
  const Kernels& kernels = context.kernels;
  const Index n = a.rows, runs = ceil_div(n - 1, kBasisBlock);
  for (Index i = 0; i < n; ++i) std::fill(a[i] + i, a[i] + n, 0.0);
  const OwnedMatrix all_y(n, n);
  const auto run_of = [&](Matrix all, Index run) {
    const Index first = 1 + run * kBasisBlock, count = lesser(kBasisBlock, n - first);
    return all.block(first, 0, count, first + count - 1);
  };
  context.team.run(runs, cost_of(n * n, 4 * kBasisBlock), [&](Index run, int) {
    const Matrix v = run_of(a, run), y = run_of(all_y, run);
    for (Index p = v.rows - 1; p >= 0; --p) {
      const double factor = tau[1 + run * kBasisBlock + p];
      kernels.axpy(factor, v[p], y[p], v.cols);
      for (Index q = p + 1; q < v.rows; ++q) {
        kernels.axpy(-factor * kernels.dot(v[p], v[q], v.cols), y[q], y[p], v.cols);
      }
    }
  });
  // A band of rows goes through all the runs on one thread, and stays in its cache.
  const Index band = std::clamp(ceil_div(n, context.team.size()), kBasisBlock, kMostBand);
  context.team.run(ceil_div(n, band), cost_of(n * n, 2 * n), [&](Index task, int) {
    Team alone(1);
    const Index top = task * band, height = lesser(band, n - top);
    for (Index run = 0; run < runs; ++run) {
      const Matrix v = run_of(a, run), moved = rows.block(top, 0, height, v.cols);
      const OwnedMatrix image(height, v.rows);
      add_product({kernels, alone}, 1, moved.transposed(), v.transposed(), image);
      add_product({kernels, alone}, -1, image.transposed(), run_of(all_y, run).table(), moved);
    }
  });
}

}  // namespace gramfit
