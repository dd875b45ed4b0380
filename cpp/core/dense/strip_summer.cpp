#include "core/dense/strip_summer.hpp"

namespace gramfit {
namespace {

// The rows that are read in place for each visit to the sums.
constexpr Index kRun = 128;

}  // namespace

SumsLayout::SumsLayout(const Rows& rows)
    : stride(round_up(rows.x.cols, 8) | 8),
      sums((rows.cols() + 2) * stride),
      squares(sums + rows.y.cols),
      weights(squares + rows.y.cols),
      size(round_up(weights + 3, 8)) {}

void SumsLayout::copy(const double* slot, MomentSums& out) const {
  const Index d = out.cross.cols, k = squares - sums;
  for (Index i = 0; i <= d + k; ++i) std::copy_n(slot + i * stride, d, out.cross[i]);
  std::copy_n(slot + sums, k, out.sums + d);
  std::copy_n(slot + squares, k, out.squares + d);
  out.weights = {slot[weights], slot[weights + 1], slot[weights + 2]};
}

StripSummer::StripSummer(const Kernels& kernels, const MomentJob& job, int worker, Index most_rows)
    : kernels_(kernels),
      job_(job),
      at_(job.rows),
      in_place_(is_row_major(job.rows.x) && !job.lower && job.rows.y.cols <= 1),
      d_(job.rows.x.cols),
      packed_(in_place_ ? 0 : d_),
      packer_(kernels, {columns_of(job.rows.x, 0, packed_), job.rows.y, job.rows.weights},
              job.origin + d_ - packed_, most_rows),
      panels_(kernels, d_ - packed_),
      weigher_(job.weigher ? job.weigher(worker, most_rows) : nullptr) {}

// A weigher, like packing, reads the next strip whole before any of it is summed.
Index StripSummer::lead(Index count) const { return in_place_ && !weigher_ ? kRun : count; }

void StripSummer::add(Index row, Index count, double* slot, const Rows& source, Index next) {
  const Index k = job_.rows.y.cols, stride = at_.stride;
  double* const totals = slot + at_.weights;
  WeightTotals weights{totals[0], totals[1], totals[2]};
  const Strip strip = packer_.pack(row, count, &weights, weigher_.get());
  totals[0] = weights.sum;
  totals[1] = weights.log_sum;
  totals[2] = weights.count;
  const Strip y = columns_of(strip, packed_, k), root = columns_of(strip, packed_ + k, 1);
  kernels_.strip_sums(y, root.data, slot + at_.sums, slot + at_.squares);
  if (!in_place_) {
    if (job_.lower) kernels_.substitute(columns_of(strip, 0, d_), {job_.lower, d_, 1});
    return kernels_.strip_gram(strip, d_, slot, stride, upcoming_.ahead(source, next, count));
  }
  const bool weighted = weigher_ || job_.rows.weighted();
  for (Index done = 0; done < count; done += kRun) {
    const Index run = lesser(kRun, count - done);
    // With no target, y is the roots, and its products land in a spare row.
    kernels_.row_gram({job_.rows.x, row + done, job_.origin, weighted ? root.data + done : nullptr,
                       y.data + done, panels_.view(0, run, 0, d_), slot, stride,
                       slot + (d_ + 1 - k) * stride, slot + (d_ + k) * stride},
                      upcoming_.ahead(rows_of(source.x), next + done, run));
  }
}

}  // namespace gramfit
