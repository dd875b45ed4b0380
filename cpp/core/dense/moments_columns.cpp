// A few contiguous columns, as frames and Fortran order hold them, with no weights: nothing is
// packed.
#include "core/base/reduce.hpp"
#include "core/dense/moments.hpp"

namespace gramfit {
namespace {

// Every sweep but the first finds its rows in L1.
constexpr Index kStripBytes = 24 << 10;
constexpr Index kMostStrip = 1024;
constexpr Index kStride = 12;
static_assert(kStride > kMostColumnsInPlace && kStride % 4 == 0);

Column column_of(const Rows& rows, Index j) {
  return j < rows.x.cols ? column_of(rows.x, j) : column_of(rows.y, j - rows.x.cols);
}

}  // namespace

bool suits_columns(const MomentJob& job) {
  const Rows& rows = job.rows;
  if (job.lower || job.weigher || rows.weighted() || !rows.cols() ||
      rows.cols() > kMostColumnsInPlace) {
    return false;
  }
  const Dtype dtype = column_of(rows, 0).dtype;
  for (Index j = 0; j < rows.cols(); ++j) {
    const Column column = column_of(rows, j);
    if (column.dtype != dtype || column.stride != size_of(dtype)) return false;
  }
  return dtype == Dtype::f64 || dtype == Dtype::f32;
}

void sum_by_columns(Context context, const MomentJob& job, MomentSums& out) {
  const Index n = job.rows.count(), d = job.rows.x.cols, cols = job.rows.cols();
  Column columns[kMostColumnsInPlace];
  for (Index j = 0; j < cols; ++j) columns[j] = column_of(job.rows, j);
  const Walk walk(n, cols, kStripBytes, 32, kMostStrip);
  const Index ahead = context.blocking.prefetch_bytes / 16;
  const Buffer total = reduce_sum(
      context, walk.chunks, cost_of(n * cols), cols * kStride, [&](Index chunk, int, double* slot) {
        walk.each_strip(chunk, [&](Index row, Index count) {
          context.kernels.column_gram(
              {columns, cols, row, count, ahead, job.origin, slot, kStride});
        });
      });
  for (Index i = 0; i < cols; ++i) {
    const double* row = &total[i * kStride];
    std::copy_n(row, lesser(i + 1, d), out.cross[i]);
    (i < d ? out.cross[cols] : out.sums)[i] = row[i + 1];
    out.squares[i] = row[i];
  }
  out.weights = {static_cast<double>(n), 0, static_cast<double>(n)};
}

}  // namespace gramfit
