// Narrow data: each task sums its own chunk of rows into a small matrix.
#include "core/base/reduce.hpp"
#include "core/dense/moments.hpp"
#include "core/linalg/product.hpp"

namespace gramfit {
namespace {

// A strip and the next one fit in L2. In a short strip, finishing each dot product costs too much;
// in a long one, rounding errors build up.
constexpr Index kStripBytes = 256 << 10;
constexpr Index kLeastStrip = 128;
constexpr Index kMostStrip = 512;
// The rows that are read in place for each visit to the sums.
constexpr Index kRun = 128;

// One thread's scratch space. It adds to `cross`, whose rows are those of MomentSums::cross.
class StripSummer {
 public:
  StripSummer(const Kernels& kernels, const MomentJob& job, int worker, Index most_rows)
      : kernels_(kernels),
        job_(job),
        in_place_(is_row_major(job.rows.x) && !job.lower && job.rows.y.cols <= 1),
        d_(job.rows.x.cols),
        packed_(in_place_ ? 0 : d_),
        packer_(kernels, {columns_of(job.rows.x, 0, packed_), job.rows.y, job.rows.weights},
                job.origin + d_ - packed_, most_rows),
        panels_(kernels, d_ - packed_),
        weigher_(job.weigher ? job.weigher(worker, most_rows) : nullptr) {}

  void add(Index row, Index count, Matrix cross, double* sums, double* squares,
           WeightTotals* totals) {
    const Index k = job_.rows.y.cols;
    const Strip strip = packer_.pack(row, count, totals, weigher_.get());
    const Strip y = columns_of(strip, packed_, k), root = columns_of(strip, packed_ + k, 1);
    kernels_.strip_sums(y, root.data, sums, squares);
    if (in_place_) return add_rows(row, count, y.data, root.data, cross);
    if (job_.lower) kernels_.substitute(columns_of(strip, 0, d_), {job_.lower, d_, 1});
    kernels_.strip_gram(strip, d_, cross.data, cross.stride, packer_.ahead(row + count, count));
  }

 private:
  void add_rows(Index first, Index count, const double* y, const double* root, Matrix cross) {
    const Rows& rows = job_.rows;
    // A weigher reads the next strip whole before any of it is summed.
    const Index ahead = weigher_ ? count : kRun;
    for (Index done = 0; done < count; done += kRun) {
      const Index row = first + done, run = lesser(kRun, count - done);
      // With no target, y is the roots, and its products land in a spare row.
      kernels_.row_gram(
          {rows.x, row, job_.origin, weigher_ || rows.weighted() ? root + done : nullptr, y + done,
           panels_.view(0, run, 0, d_), cross.data, cross.stride, cross[d_ + 1 - rows.y.cols],
           cross[d_ + rows.y.cols]},
          upcoming_.ahead(rows_of(rows.x), row + ahead, run));
    }
  }

  const Kernels& kernels_;
  const MomentJob& job_;
  bool in_place_;
  Index d_, packed_;
  StripPacker packer_;
  Slab panels_;
  std::unique_ptr<Weigher> weigher_;
  PrefetchList upcoming_;
};

}  // namespace

void sum_by_strips(Context context, const MomentJob& job, MomentSums& out) {
  const Index n = job.rows.count(), d = job.rows.x.cols, k = job.rows.y.cols, cols = d + k;
  const Index stride = round_up(d, 8) | 8;
  const Index sums = (cols + 2) * stride, squares = sums + k, weights = squares + k;
  const Walk walk(n, cols + 1, kStripBytes, kLeastStrip, kMostStrip);
  PerWorker<StripSummer> summers(context.team);
  const Buffer total = reduce_sum(
      context, walk.chunks, cost_of(n * cols, d), weights + 3,
      [&](Index chunk, int worker, double* slot) {
        StripSummer& summer = summers.get(worker, context.kernels, job, worker, walk.strip);
        WeightTotals totals{};
        walk.each_strip(chunk, [&](Index row, Index count) {
          summer.add(row, count, {slot, cols + 2, d, stride}, slot + sums, slot + squares, &totals);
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
