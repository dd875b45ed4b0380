#include "core/linalg/eigen.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "core/linalg/divide.hpp"
#include "core/linalg/product.hpp"
#include "core/linalg/tridiagonal.hpp"

namespace gramfit {

void eigh(Context context, Matrix a, double* values, Matrix vectors) {
  const Index n = a.rows;
  // Scaling by a power of two is exact, and keeps squares in range.
  double largest = 0;
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j <= i; ++j) largest = std::max(largest, std::abs(a[i][j]));
  }
  const int exponent = largest > 0 ? std::clamp(std::ilogb(largest), -1000, 1000) : 0;
  const double factor = std::ldexp(1.0, -exponent);
  const OwnedMatrix work(n, n);
  context.team.run(n, cost_of(n * n), [&](Index i, int) {
    for (Index j = 0; j <= i; ++j) work[i][j] = a[i][j] * factor;
  });
  const Buffer diagonal(n), beside(n), tau(n);
  tridiagonalise(context, work, diagonal.data(), beside.data(), tau.data());
  for (Index i = 0; i < n; ++i) {
    if (!std::isfinite(diagonal[i] + beside[i]))
      throw std::domain_error("the matrix is not finite");
  }
  touch(context, vectors);
  divide_and_conquer(context, diagonal.data(), beside.data(), vectors);
  reflect_back(context, work, tau.data(), vectors);
  std::vector<Index> order(n);
  std::iota(order.begin(), order.end(), Index{0});
  std::stable_sort(order.begin(), order.end(),
                   [&](Index i, Index j) { return diagonal[i] < diagonal[j]; });
  for (Index i = 0; i < n; ++i) std::copy_n(vectors[i], n, work[i]);
  for (Index i = 0; i < n; ++i) {
    values[i] = diagonal[order[i]] / factor;
    std::copy_n(work[order[i]], n, vectors[i]);
  }
}

void pinv(Context context, Matrix a, double cutoff, Matrix inverse) {
  const Index n = a.rows;
  if (n == 0) return;
  const Buffer values(n);
  const OwnedMatrix vectors(n, n);
  eigh(context, a, values.data(), vectors);
  const double floor = cutoff * std::max(-values[0], values[n - 1]);
  Index negative = 0, positive = 0;
  for (Index i = 0; i < n; ++i) {
    if (std::abs(values[i]) <= floor) continue;
    ++(values[i] < 0 ? negative : positive);
    const double factor = 1 / std::sqrt(std::abs(values[i]));
    for (Index j = 0; j < n; ++j) vectors[i][j] *= factor;
  }
  const Table below = vectors.block(0, 0, negative, n).table();
  const Table above = vectors.block(n - positive, 0, positive, n).table();
  add_product(context, -1, below, below, inverse, Shape::lower);
  add_product(context, 1, above, above, inverse, Shape::lower);
  mirror(context, inverse);
}

}  // namespace gramfit
