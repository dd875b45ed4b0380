// The Gram matrix of a few contiguous columns, read where they lie. Vectors run down the rows. The
// triangle is cut into bands of rows whose sums fit in the registers, and each band is one sweep.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

// Row i of a band needs i + 1 products, a sum and its own column.
constexpr int band_end(int first) {
  int last = first, spare = GRAMFIT_REGISTERS - 2;
  while (last < kMostColumnsInPlace && spare >= last + 3) spare -= last++ + 3;
  return last;
}

template <class T, int First, int Last>
__attribute__((noinline)) void sum_band(const ColumnGramJob& job) {
  const char* column[Last];
  for (int j = 0; j < Last; ++j) column[j] = job.columns[j].data + job.row * sizeof(T);
  // The last of each row of `total` is the column's sum.
  Vec total[Last - First][(Last + 4) / 4 * 4] = {};
  const auto add = [&](auto centred) GRAMFIT_LAMBDA {
    Vec band[Last - First];
    GRAMFIT_UNROLL
    for (int i = First; i < Last; ++i) total[i - First][i + 1] += band[i - First] = centred(i);
    GRAMFIT_UNROLL
    for (int j = 0; j < Last; ++j) {
      const Vec other = j < First ? centred(j) : band[j < First ? 0 : j - First];
      GRAMFIT_UNROLL
      for (int i = j < First ? First : j; i < Last; ++i) {
        total[i - First][j] = fma(band[i - First], other, total[i - First][j]);
      }
    }
  };
  const Index whole = job.count / kWidth * kWidth * sizeof(T), ahead = job.ahead * sizeof(T);
  for (Index at = 0; at < whole; at += kWidth * sizeof(T)) {
    GRAMFIT_UNROLL
    for (int j = First; j < Last; ++j) prefetch(column[j] + at, ahead);
    add([&](int j) GRAMFIT_LAMBDA { return load_as<T>(column[j] + at) - job.origin[j]; });
  }
  if (const int tail = static_cast<int>(job.count % kWidth)) {
    Vec used{};
    for (int lane = 0; lane < tail; ++lane) used[lane] = 1;
    add([&](int j) GRAMFIT_LAMBDA {
      return gated(load_first<T>(column[j] + whole, tail) - job.origin[j], used);
    });
  }
  GRAMFIT_UNROLL
  for (int i = First; i < Last; ++i) {
    GRAMFIT_UNROLL
    for (int j = 0; j <= i + 1; j += 4) {
      const Vec* four = total[i - First] + j;
      add_sums({four[0], four[1], four[2], four[3]}, job.out + i * job.stride + j);
    }
  }
}

template <class T, int First = 0>
void sum_bands(const ColumnGramJob& job) {
  constexpr int kEnd = band_end(First);
  with_count<kEnd - First>(job.cols - First,
                           [&](auto rows) { sum_band<T, First, First + rows.value>(job); });
  if constexpr (kEnd < kMostColumnsInPlace) {
    if (job.cols > kEnd) sum_bands<T, kEnd>(job);
  }
}

// With z = columns - origin, adds z[i] . z[j] to out[i][j] for j <= i, and the sum of z[i] to
// out[i][i + 1]. Rows of `out` need room for a multiple of four entries.
void column_gram(const ColumnGramJob& job) {
  (job.columns[0].dtype == Dtype::f64 ? sum_bands<double> : sum_bands<float>)(job);
}

}  // namespace
}  // namespace gramfit
