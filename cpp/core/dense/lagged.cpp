#include "core/dense/lagged.hpp"

namespace gramfit {
namespace {

constexpr Index kGroupCols = 16;
// Chunks overlap by a span, so they are several spans long.
constexpr Index kLeastChunk = 1024, kSpansPerChunk = 4;

// Runs of 1, 2, 4, ... values are summed in place, and those that make up `span` are added. Nothing
// is subtracted, so a huge value leaves no rounding behind in later sums.
void sum_runs(const Kernels& kernels, double* values, Index span, Index count, double* out) {
  Index length = count + span - 1, covered = 0;
  for (Index run = 1;; run *= 2) {
    if (span & run) {
      if (covered) {
        kernels.axpy(1, values + covered, out, count);
      } else {
        std::copy_n(values, count, out);
      }
      if ((covered += run) == span) return;
    }
    kernels.axpy(1, values + run, values, length -= run);
  }
}

}  // namespace

void moving_sums(Context context, const Table& x, const double* shift, const double* factor,
                 Index span, Matrix out) {
  if (out.cols == 0) return;
  const Index chunk = lesser(out.cols, std::max(kLeastChunk, kSpansPerChunk * span));
  const Index groups = std::max<Index>(ceil_div(x.cols, kGroupCols), 1);
  PerWorker<OwnedMatrix> scratches(context.team);
  const auto task = [&](Index index, int worker) {
    const Index first = index / groups * chunk, count = lesser(chunk, out.cols - first);
    const Index left = index % groups * kGroupCols, cols = lesser(kGroupCols, x.cols - left);
    const Index length = count + span - 1;
    const OwnedMatrix& in = scratches.get(worker, lesser(kGroupCols, x.cols + 1), chunk + span);
    if (left == 0) {
      std::copy_n(factor + first, length, in[0]);
      sum_runs(context.kernels, in[0], span, count, out[0] + first);
    }
    for (Index row = 0; cols && row < length; row += kMaxPackedRows) {
      const Index rows = lesser(kMaxPackedRows, length - row);
      context.kernels.pack_strip(columns_of(x, left, cols), first + row, rows, shift + left,
                                 factor + first + row, {in.data + row, in.stride, rows, cols});
    }
    for (Index j = 0; j < cols; ++j) {
      sum_runs(context.kernels, in[j], span, count, out[1 + left + j] + first);
    }
  };
  context.team.run(ceil_div(out.cols, chunk) * groups, cost_of(3 * x.rows * (x.cols + 1)), task);
}

}  // namespace gramfit
