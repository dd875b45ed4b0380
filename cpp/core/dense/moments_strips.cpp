// Narrow data: each task sums its own chunk of rows into a small matrix.
#include "core/base/reduce.hpp"
#include "core/dense/strip_summer.hpp"

namespace gramfit {
namespace {

// A strip and the next one fit in L2. In a short strip, finishing each dot product costs too much;
// in a long one, rounding errors build up.
constexpr Index kStripBytes = 256 << 10;
constexpr Index kLeastStrip = 128;
constexpr Index kMostStrip = 512;

}  // namespace

void sum_by_strips(Context context, const MomentJob& job, MomentSums& out) {
  const Index n = job.rows.count(), cols = job.rows.cols();
  const SumsLayout at(job.rows);
  const Walk walk(n, cols + 1, kStripBytes, kLeastStrip, kMostStrip);
  PerWorker<StripSummer> summers(context.team);
  const auto add_chunk = [&](Index chunk, int worker, double* slot) {
    StripSummer& summer = summers.get(worker, context.kernels, job, worker, walk.strip);
    walk.each_strip(chunk, [&](Index row, Index count) {
      summer.add(row, count, slot, job.rows, row + summer.lead(count));
    });
  };
  const double cost = cost_of(n * cols, job.rows.x.cols);
  at.copy(reduce_sum(context, walk.chunks, cost, at.size, add_chunk).data(), out);
}

}  // namespace gramfit
