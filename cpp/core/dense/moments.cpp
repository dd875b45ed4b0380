#include "core/dense/moments.hpp"

#include "core/linalg/product.hpp"

namespace gramfit {
namespace {

// Past this width, panels are faster than strips.
constexpr Index kWidestStrip = 160;
constexpr Index kCentreRows = 64;
constexpr Index kWeighedRows = 64;

// Wide data spends its time multiplying, so its weights are made in a pass of their own.
void sum_wide(Context context, const MomentJob& job, MomentSums& out) {
  if (!job.weigher) return sum_by_panels(context, job, out);
  const Index n = job.rows.count();
  const Walk walk(n, job.rows.cols(), 0, kWeighedRows);
  const Buffer weights(n + kWeighedRows);
  PerWorker<std::unique_ptr<Weigher>> weighers(context.team);
  context.team.run(walk.chunks, cost_of(n * job.rows.cols()), [&](Index chunk, int worker) {
    std::unique_ptr<Weigher>& weigher = weighers.get(worker);
    if (!weigher) weigher = job.weigher(worker, walk.strip);
    WeightTotals unused{};
    walk.each_strip(chunk, [&](Index row, Index count) {
      weigher->roots(row, count, {&weights[row], 0, round_up(count, context.kernels.strip_step), 1},
                     &unused);
      for (Index i = row; i < row + count; ++i) weights[i] *= weights[i];
    });
  });
  const Rows rows{job.rows.x, job.rows.y, table_of(weights.data(), n, 1, 1, 0)};
  sum_by_panels(context, {rows, job.origin, job.lower}, out);
}

}  // namespace

void moments(Context context, const MomentJob& job, bool centre, MomentSums& out) {
  const Index d = job.rows.x.cols;
  if (job.rows.count() == 0) return;
  (suits_columns(job)                 ? sum_by_columns
   : d <= kWidestStrip && !job.single ? sum_by_strips
                                      : sum_wide)(context, job, out);
  finish_moments(context, centre, out);
}

void finish_moments(Context context, bool centre, MomentSums& out) {
  const Index d = out.cross.cols, cols = out.cross.rows - 1;
  for (Index j = 0; j < d; ++j) {
    out.sums[j] = out.cross[cols][j];
    out.squares[j] = out.cross[j][j];
  }
  if (centre && out.weights.sum > 0) {
    context.team.run(ceil_div(cols, kCentreRows), cost_of(cols * d), [&](Index block, int) {
      for (Index i = block * kCentreRows; i < lesser(cols, (block + 1) * kCentreRows); ++i) {
        context.kernels.axpy(-out.sums[i] / out.weights.sum, out.sums, out.cross[i],
                             lesser(i + 1, d));
      }
    });
  }
  mirror(context, out.cross.block(0, 0, d, d));
}

}  // namespace gramfit
