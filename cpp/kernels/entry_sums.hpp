// Sums by sparse column, of its products with some dense columns and with itself.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

// Rows of sums are short, so wider vectors would mostly hold padding.
constexpr int kSumWidth = kWidth < 4 ? kWidth : 4;
constexpr int kMostHeldFours = 4;
typedef double SumVec __attribute__((vector_size(kSumWidth * 8)));

__attribute__((noinline)) void end_run(const ColumnSumsJob& job, Index j) {
  for (Index at = j * job.stride; at < (j + 1) * job.stride; ++at) {
    job.out[at] += job.run[at];
    job.run[at] = 0;
  }
  job.terms[j] = 0;
}

// A row of `across` has Fours * 4 numbers, which stay in registers, or if Fours is 0 any number.
template <int Fours, class Each>
__attribute__((noinline)) void add_entries(const ColumnSumsJob& job, const Each each) {
  const Index stride = job.stride, square = job.partners;
  const Index last = (Fours ? Fours * 4 : round_up(square + 1, 4)) - kSumWidth;
  double* const run = job.run;
  std::int32_t* const terms = job.terms;
  // The square lies in the last four.
  SumVec units[4 / kSumWidth] = {};
  units[square % 4 / kSumWidth][square % kSumWidth] = 1;
  for (Index i = 0; i < job.count; ++i) {
    const double* across = job.across + i * stride;
    SumVec kept[Fours ? Fours * 4 / kSumWidth : 1];
    GRAMFIT_UNROLL
    for (int c = 0; c < Fours * 4; c += kSumWidth) kept[c / kSumWidth] = read<SumVec>(across + c);
    each(i, [&](double value, Index j) GRAMFIT_LAMBDA {
      const auto add = [&](Index c, SumVec factor) GRAMFIT_LAMBDA {
        if (c + 4 > last + kSumWidth - 1) factor += value * units[c % 4 / kSumWidth];
        const SumVec sum = read<SumVec>(run + j * stride + c) + value * factor;
        std::memcpy(run + j * stride + c, &sum, sizeof sum);
      };
      GRAMFIT_UNROLL
      for (int c = 0; c < Fours * 4; c += kSumWidth) add(c, kept[c / kSumWidth]);
      for (Index c = 0; !Fours && c <= last; c += kSumWidth) add(c, read<SumVec>(across + c));
      if (__builtin_expect(++terms[j] == kEntryRun, 0)) end_run(job, j);
    });
  }
}

// For each entry (value, j) of row i, adds value * [across[i], value] to row j of `run`. That moves
// to `out` whenever it has kEntryRun terms. Past its `partners`, a row of `across` is zeros.
void column_sums(const ColumnSumsJob& job) {
  const auto add = [&](auto each) {
    const Index fours = job.partners / 4 + 1;
    if (fours > kMostHeldFours) return add_entries<0>(job, each);
    with_count<kMostHeldFours>(fours, [&](auto count) { add_entries<count.value>(job, each); });
  };
  const auto add_levels = [&](auto value) {
    add([value, levels = job.levels](Index i, auto take) GRAMFIT_LAMBDA {
      for (Index at = i; at < levels.parts * levels.stride; at += levels.stride) {
        if (levels.columns[at] >= 0) take(value(at), levels.columns[at]);
      }
    });
  };
  if (job.levels.values)
    return add_levels([values = job.levels.values](Index at) { return values[at]; });
  if (job.levels.columns) return add_levels([](Index) { return 1.0; });
  add([rows = job.entries](Index i, auto take) GRAMFIT_LAMBDA {
    for (Index at = rows.starts[i], end = rows.ends[i]; at < end; ++at) {
      take(rows.entries[at].value, rows.entries[at].column);
    }
  });
}

}  // namespace
}  // namespace gramfit
