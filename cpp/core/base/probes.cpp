#include "core/base/probes.hpp"

#include "core/base/reduce.hpp"

namespace gramfit {

double probe_read(Context context, const double* data, Index count) {
  constexpr Index kChunk = 1 << 19;
  return reduce_sum(
      context, ceil_div(count, kChunk), cost_of(count), 1, [&](Index chunk, int, double* slot) {
        const Index first = chunk * kChunk;
        *slot = context.kernels.probe_read(data + first, lesser(kChunk, count - first));
      })[0];
}

double probe_multiply(Context context, Index rounds) {
  constexpr Index kChunk = 1 << 16;
  const Index chunks = ceil_div(rounds, kChunk) * context.team.size();
  return reduce_sum(context, chunks, cost_of(chunks * kChunk, 100), 2,
                    [&](Index, int, double* slot) {
                      *slot = context.kernels.probe_multiply(kChunk, slot + 1);
                    })[0];
}

}  // namespace gramfit
