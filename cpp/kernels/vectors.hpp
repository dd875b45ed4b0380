// Loops on contiguous float64 vectors, for the factorisations. No alignment is assumed.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

double dot(const double* a, const double* b, Index count) {
  Vec total[4] = {};
  Index i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    GRAMFIT_UNROLL
    for (int v = 0; v < 4; ++v) {
      total[v] = fma(load(a + i + v * kWidth), load(b + i + v * kWidth), total[v]);
    }
  }
  for (; i + kWidth <= count; i += kWidth) total[0] = fma(load(a + i), load(b + i), total[0]);
  double result = sum((total[0] + total[1]) + (total[2] + total[3]));
  for (; i < count; ++i) result += a[i] * b[i];
  return result;
}

// y += factor * x.
void axpy(double factor, const double* x, double* y, Index count) {
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    store(y + i, fma(load(x + i), splat(factor), load(y + i)));
  }
  for (; i < count; ++i) y[i] += factor * x[i];
}

template <int Rows>
void symmetric_group(const double* lower, Index stride, Index first, const double* x, double* y) {
  const double* rows = lower + first * stride;
  Vec dots[4] = {}, factor[Rows];
  for (int r = 0; r < Rows; ++r) factor[r] = splat(x[first + r]);
  Index j = 0;
  for (; j + kWidth <= first; j += kWidth) {
    const Vec along = load(x + j);
    Vec total = load(y + j);
    GRAMFIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec entries = held(load(rows + r * stride + j));
      dots[r] = fma(entries, along, dots[r]);
      total = fma(entries, factor[r], total);
    }
    store(y + j, total);
  }
  for (int r = 0; r < Rows; ++r) {
    const Index i = first + r;
    double total = sum(dots[r]) + rows[r * stride + i] * x[i];
    for (Index k = j; k < i; ++k) {
      total += rows[r * stride + k] * x[k];
      y[k] += rows[r * stride + k] * x[i];
    }
    y[i] += total;
  }
}

// Adds to y[0, last) the part of A * x that rows [first, last) of A's lower triangle and their
// mirror images make, reading each entry once.
void symmetric_rows(const double* lower, Index stride, Index first, Index last, const double* x,
                    double* y) {
  for (; first + 4 <= last; first += 4) symmetric_group<4>(lower, stride, first, x, y);
  for (; first < last; ++first) symmetric_group<1>(lower, stride, first, x, y);
}

// With gap = (poles - origin) - offset, the sums of weights / gap and of weights / gap^2.
PoleSums pole_sums(const double* poles, const double* weights, Index count, double origin,
                   double offset) {
  Vec values{}, slopes{};
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    const Vec inverse = 1 / ((load(poles + i) - origin) - offset);
    const Vec term = load(weights + i) * inverse;
    values += term;
    slopes = fma(term, inverse, slopes);
  }
  PoleSums total{sum(values), sum(slopes)};
  for (; i < count; ++i) {
    const double inverse = 1 / ((poles[i] - origin) - offset);
    total.value += weights[i] * inverse;
    total.slope += weights[i] * inverse * inverse;
  }
  return total;
}

}  // namespace
}  // namespace gramfit
