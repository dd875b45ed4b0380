#include "core/linalg/tridiagonal.hpp"

#include "core/linalg/product.hpp"
#include "core/linalg/reflector.hpp"

namespace gramfit {
namespace {

constexpr Index kReduceBlock = 32;
constexpr Index kBasisBlock = 96;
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
  const Index n = a.rows;
  for (Index i = 0; i < n; ++i) std::fill(a[i] + i, a[i] + n, 0.0);
  const OwnedMatrix y(kBasisBlock, n), images(n, kBasisBlock);
  for (Index first = 1; first < n; first += kBasisBlock) {
    const Index count = lesser(kBasisBlock, n - first), size = first + count - 1;
    const Matrix v = a.block(first, 0, count, size), moved = rows.block(0, 0, n, size);
    for (Index p = count - 1; p >= 0; --p) {
      for (Index j = 0; j < size; ++j) y[p][j] = tau[first + p] * v[p][j];
      for (Index q = p + 1; q < count; ++q) {
        kernels.axpy(-tau[first + p] * kernels.dot(v[p], v[q], size), y[q], y[p], size);
      }
    }
    const Matrix image = images.block(0, 0, n, count);
    image.fill(0);
    add_product(context, 1, moved.transposed(), v.transposed(), image);
    add_product(context, -1, image.transposed(), y.block(0, 0, count, size).table(), moved);
  }
}

}  // namespace gramfit
