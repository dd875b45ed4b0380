// Narrow data: each task sums its own chunk of rows into a small matrix.
#include "core/moments.hpp"
#include "core/reduce.hpp"

namespace gramfit {
namespace {

// A strip and the next one fit in L2. In a short strip, finishing each dot product costs too much;
// in a long one, rounding errors build up.
constexpr Index kStripBytes = 256 << 10;
constexpr Index kLeastStrip = 128;
constexpr Index kMostStrip = 512;

}  // namespace

void sum_by_strips(Context context, const MomentJob& job, MomentSums& out) {
  const Kernels& kernels = context.kernels;
  const Index n = job.rows.count(), d = job.rows.x.cols, k = job.rows.y.cols, cols = d + k;
  const Index stride = round_up(d, 4) + 4;
  const Index sums = (cols + 1) * stride, squares = sums + k, weights = squares + k;
  const Walk walk(n, cols + 1, kStripBytes, kLeastStrip, kMostStrip);
  PerWorker<StripPacker> packers(context.team);
  const Buffer total = reduce_sum(
      context, walk.chunks, cost_of(n * cols, d), weights + 3,
      [&](Index chunk, int worker, double* slot) {
        StripPacker& packer = packers.get(worker, kernels, job.rows, job.origin, walk.strip);
        WeightTotals totals{};
        walk.each_strip(chunk, [&](Index row, Index count) {
          const Strip strip = packer.pack(row, count, &totals);
          if (job.lower) kernels.substitute(columns_of(strip, 0, d), {job.lower, d, 1});
          kernels.strip_gram(strip, d, slot, stride, packer.ahead(row + count, count));
          kernels.strip_sums(columns_of(strip, d, k), columns_of(strip, cols, 1).data, slot + sums,
                             slot + squares);
        });
        slot[weights] = totals.sum;
        slot[weights + 1] = totals.log_sum;
        slot[weights + 2] = totals.count;
      });
  for (Index i = 0; i <= cols; ++i) std::copy_n(&total[i * stride], d, out.cross[i]);
  std::copy_n(&total[sums], k, out.sums + d);
  std::copy_n(&total[squares], k, out.squares + d);
  out.weights = {total[weights], total[weights + 1], total[weights + 2]};
}

}  // namespace gramfit
