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

// Applies the sweeps, in order, to kStripStep adjacent columns. Each rotation sets
// (row[i], row[i + 1]) to (c row[i] - s row[i + 1], s row[i] + c row[i + 1]).
void rotate(double* rows, Index stride, const Sweep* sweeps, Index count) {
  // All sweeps pass through a window of rows while it is in L1, each one row behind the last.
  constexpr Index kWindow = 256 / kWidth;
  Index top = 0;
  for (Index s = 0; s < count; ++s) top = sweeps[s].last > top ? sweeps[s].last : top;
  for (; top + count > 0; top -= kWindow) {
    for (Index s = 0; s < count; ++s) {
      const Sweep& sweep = sweeps[s];
      const Index high = lesser(top + s, sweep.last);
      const Index low = top + s - kWindow > sweep.first ? top + s - kWindow : sweep.first;
      if (low >= high) continue;
      const double* pair = sweep.cos_sin + 2 * (sweep.last - high);
      double* row = rows + high * stride;
      Vec carried[kStripVectors];
      GRAMFIT_UNROLL
      for (int v = 0; v < kStripVectors; ++v) carried[v] = load(row + v * kWidth);
      for (Index i = high; i > low; --i, row -= stride, pair += 2) {
        const Vec cos = splat(pair[0]), sin = splat(pair[1]);
        GRAMFIT_UNROLL
        for (int v = 0; v < kStripVectors; ++v) {
          const Vec next = held(load(row - stride + v * kWidth));
          store(row + v * kWidth, fma(cos, carried[v], sin * next));
          carried[v] = fma(-sin, carried[v], cos * next);
        }
      }
      GRAMFIT_UNROLL
      for (int v = 0; v < kStripVectors; ++v) store(row + v * kWidth, carried[v]);
    }
  }
}

}  // namespace
}  // namespace gramfit
