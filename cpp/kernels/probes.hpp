// Loops that do nothing but read, or nothing but multiply, to find the machine's limits.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

// The sum of `count` numbers, read as four streams, which is faster than one on most CPUs.
double probe_read(const double* data, Index count) {
  const Index quarter = count / (4 * kWidth) * kWidth;
  Vec total[4] = {};
  for (Index i = 0; i < quarter; i += kWidth) {
    GRAMFIT_UNROLL
    for (int v = 0; v < 4; ++v) total[v] += load(data + v * quarter + i);
  }
  double result = sum((total[0] + total[1]) + (total[2] + total[3]));
  for (Index i = 4 * quarter; i < count; ++i) result += data[i];
  return result;
}

// Runs independent chains of multiply-adds and returns the number of operations done.
double probe_multiply(Index rounds, double* sink) {
  constexpr int kChains = 4 * kStripTile;
  const Vec factor = splat(0.5), term = splat(*sink);
  Vec chain[kChains];
  GRAMFIT_UNROLL
  for (int c = 0; c < kChains; ++c) chain[c] = splat(c + *sink);
  for (Index round = 0; round < rounds; ++round) {
    GRAMFIT_UNROLL
    for (int c = 0; c < kChains; ++c) chain[c] = fma(chain[c], factor, term);
  }
  GRAMFIT_UNROLL
  for (int c = 0; c < kChains; ++c) *sink += sum(chain[c]);
  return 2.0 * kWidth * kChains * static_cast<double>(rounds);
}

}  // namespace
}  // namespace gramfit
