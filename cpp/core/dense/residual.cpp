#include "core/dense/residual.hpp"

#include <cmath>

#include "core/base/reduce.hpp"

namespace gramfit {
namespace {

constexpr Index kStripBytes = 40 << 10;
constexpr Index kLeastStrip = 64;
// Compensated sums read a strip four times, and gain more from keeping it in L1.
constexpr Index kLeastCompensatedStrip = 32;
// Bounds the memory of the partial sums, and the time between looks for Ctrl-C.
constexpr Index kModelsPerPass = 16;

struct Scratch {
  Scratch(Index cols, Index rows) : hi(cols, rows), lo(cols, rows), extra(5, rows) {}
  OwnedMatrix hi, lo, extra;
  PrefetchList upcoming;
};

// Some models, with only the span of y that they predict. Packing all of y for each batch of models
// would take time in the square of their number.
struct Narrowed {
  Narrowed(const Rows& all, const double* all_origin, const ExactModel* first, Index count)
      : rows(all), origin(all_origin, all_origin + all.x.cols), models(first, first + count) {
    const Index d = all.x.cols;
    Index begin = all.cols(), end = d;
    for (const ExactModel& model : models) {
      if (model.target >= d) begin = lesser(begin, model.target);
      end = std::max(end, model.target + 1);
    }
    begin = lesser(begin, end);
    rows.y = columns_of(all.y, begin - d, end - begin);
    origin.insert(origin.end(), all_origin + begin, all_origin + end);
    for (ExactModel& model : models) {
      if (model.target >= d) model.target -= begin - d;
    }
  }
  Rows rows;
  std::vector<double> origin;
  std::vector<ExactModel> models;
};

// Fills hi with [x | y], and extra[0] with the weights. Rows of weight zero hold finite numbers.
void pack(const Kernels& kernels, const Rows& rows, Index row, Index count,
          const Scratch& scratch) {
  const Index padded = round_up(count, kernels.strip_step), d = rows.x.cols;
  double *weights = scratch.extra[0], *present = nullptr;
  if (rows.weighted()) {
    kernels.pack_strip(rows.weights, row, count, nullptr, nullptr, {weights, 0, padded, 1});
    present = scratch.extra[1];
    for (Index i = 0; i < padded; ++i) present[i] = weights[i] != 0;
  } else {
    std::fill(std::fill_n(weights, count, 1.0), weights + padded, 0.0);
  }
  const Strip hi = scratch.hi.strip(padded);
  kernels.pack_strip(rows.x, row, count, nullptr, present, columns_of(hi, 0, d));
  kernels.pack_strip(rows.y, row, count, nullptr, present, columns_of(hi, d, rows.y.cols));
}

// The same predictions, from features that are not centred.
void put_origin_in(const double* origin, Index d, ExactModel& model) {
  for (Index j = 0; j < d; ++j) {
    const double product = -origin[j] * model.coef_hi[j];
    add_exactly(model.constant_hi, model.constant_lo, product,
                std::fma(-origin[j], model.coef_hi[j], -product));
  }
}

// From the sums of w r x[j] to those of w r z[j]. The sum of w r follows the d features.
void take_origin_off(const double* origin, Index d, double* hi, double* lo) {
  for (Index j = 0; j < d; ++j) {
    const double product = -origin[j] * hi[d];
    add_exactly(hi[j], lo[j], product, std::fma(-origin[j], hi[d], -product) - origin[j] * lo[d]);
  }
}

}  // namespace

void residual_sums(Context context, const Rows& all, const double* all_origin,
                   const std::vector<ExactModel>& models, Matrix hi, Matrix lo, Matrix residuals,
                   bool compensated) {
  const Kernels& kernels = context.kernels;
  const Index d = all.x.cols, width = kernels.width, size = (d + 2) * 2 * width;
  for (Index first = 0; first < hi.rows; first += kModelsPerPass) {
    const Index batch = lesser(kModelsPerPass, hi.rows - first);
    Narrowed narrowed(all, all_origin, &models[first], batch);
    for (Index m = 0; compensated && m < batch; ++m)
      put_origin_in(all_origin, d, narrowed.models[m]);
    const Rows& rows = narrowed.rows;
    const Walk walk(rows.count(), 2 * rows.cols(), kStripBytes,
                    compensated ? kLeastCompensatedStrip : kLeastStrip);
    PerWorker<Scratch> scratches(context.team);
    const auto compute = [&](Index chunk, int worker, double* slot) {
      Scratch& scratch = scratches.get(worker, rows.cols(), walk.strip);
      walk.each_strip(chunk, [&](Index row, Index count) {
        pack(kernels, rows, row, count, scratch);
        const Index padded = round_up(count, kernels.strip_step);
        const Strip high = scratch.hi.strip(padded), low = scratch.lo.strip(padded);
        if (!compensated) kernels.centre_exactly(high, low, narrowed.origin.data());
        for (Index m = 0; m < batch; ++m) {
          const Lookahead ahead = scratch.upcoming.ahead(rows, row + count, m == 0 ? count : 0);
          double *const weights = scratch.extra[0], *const totals = slot + m * size;
          if (compensated) {
            kernels.compensated_residual(high, narrowed.origin.data(), d, weights,
                                         narrowed.models[m], scratch.extra[2], totals, ahead);
          } else {
            kernels.exact_residual(high, low, d, weights, narrowed.models[m], scratch.extra[2],
                                   totals, ahead);
          }
          if (residuals.rows) std::copy_n(scratch.extra[2], count, residuals[first + m] + row);
        }
      });
      // Folding the lanes here keeps each merge short.
      for (double* total = slot; total != slot + batch * size; total += 2 * width) {
        for (Index lane = 1; lane < width; ++lane) {
          add_exactly(total[0], total[width], total[lane], total[width + lane]);
        }
      }
    };
    const auto merge = [&](double* sum, const double* more) {
      for (Index at = 0; at < batch * size; at += 2 * width) {
        add_exactly(sum[at], sum[at + width], more[at], more[at + width]);
      }
    };
    const double cost = cost_of(rows.count() * rows.cols(), (compensated ? 30 : 60) * batch);
    const Buffer root = reduce(context.team, walk.chunks, cost, batch * size, compute, merge);
    const double* total = root.data();
    for (Index m = first; m < first + batch; ++m) {
      for (Index j = 0; j < d + 2; ++j, total += 2 * width) {
        add_exactly(hi[m][j], lo[m][j], total[0], total[width]);
      }
      if (compensated) take_origin_off(all_origin, d, hi[m], lo[m]);
    }
  }
}

}  // namespace gramfit
