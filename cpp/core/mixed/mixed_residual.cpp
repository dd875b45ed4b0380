// Refinement on a mixed table. The sparse part of a prediction is summed first, in double-double,
// and the strip kernel takes it as one more dense column.
#include "core/base/reduce.hpp"
#include "core/dense/residual.hpp"
#include "core/mixed/mixed_chunk.hpp"

namespace gramfit {
namespace {

// Bounds the memory of the partial sums.
constexpr Index kModelsPerPass = 16;

struct Doubled {
  double hi, lo;
};

Doubled halves(double a) {
  const double scaled = a * 134217729.0, hi = scaled - (scaled - a);  // 2^27 + 1
  return {hi, a - hi};
}

Doubled times(Doubled a, double b) {
  const Doubled x = halves(a.hi), y = halves(b);
  const double hi = a.hi * b;
  return {hi, (((x.hi * y.hi - hi) + x.hi * y.lo + x.lo * y.hi) + x.lo * y.lo) + a.lo * b};
}

// A model on the stored columns. Its strip holds the sparse part, then the dense columns and y.
struct Model {
  Model(const MixedPlan& plan, const ExactModel& given) : hi{1}, lo{0} {
    const Index d = plan.rows.features;
    constant = {given.constant_hi, given.constant_lo};
    for (Index j = 0; j < d; ++j) {
      Doubled coefficient{given.coef_hi[j], given.coef_lo[j]};
      if (j == given.target) add_exactly(coefficient.hi, coefficient.lo, -1, 0);
      coef.push_back(coefficient);
      const Doubled term = times(coefficient, -plan.rest[j]);
      add_exactly(constant.hi, constant.lo, term.hi, term.lo);
    }
    for (const Index j : plan.dense) {
      hi.push_back(coef[j].hi);
      lo.push_back(coef[j].lo);
    }
    target = given.target < d ? -1 : 1 + plan.dense_cols() + given.target - d;
  }

  std::vector<Doubled> coef;
  std::vector<double> hi, lo;
  Doubled constant;
  Index target;
};

struct Scratch {
  Scratch(const Kernels& kernels, const MixedPlan& plan)
      : chunk(kernels, plan),
        hi(plan.strip_cols(), plan.strip),
        lo(plan.strip_cols(), plan.strip),
        residuals(3, plan.strip),
        lanes(kModelsPerPass, (plan.dense_cols() + 3) * 2 * kernels.width) {}

  MixedChunk chunk;
  OwnedMatrix hi, lo, residuals, lanes;
};

void add_strip(const Kernels& kernels, const Scratch& scratch, Index row, Index count,
               const Model& model, double* lanes, Doubled* sums) {
  const MixedChunk& chunk = scratch.chunk;
  const EntryRows entries = chunk.entry_rows(row, count);
  kernels.exact_entry_dots(entries, &model.coef.data()->hi, scratch.hi[0], scratch.lo[0]);
  const Index padded = round_up(count, kernels.strip_step);
  kernels.exact_residual(
      scratch.hi.strip(padded), scratch.lo.strip(padded), static_cast<Index>(model.hi.size()),
      &chunk.weights[row],
      {model.hi.data(), model.lo.data(), model.constant.hi, model.constant.lo, model.target},
      scratch.residuals.data, lanes, {});
  kernels.exact_entry_sums(entries, scratch.residuals[1], scratch.residuals[2], &sums->hi);
}

// Moves the kernel's sums, a vector of each, to their columns.
void fold_lanes(const MixedPlan& plan, Index width, double* lanes, Doubled* sums) {
  const Index p = plan.dense_cols();
  for (Index c = 0; c < p + 2; ++c) {
    Doubled& total = sums[c < p ? plan.dense[c] : plan.rows.features + c - p];
    const double* lane_sums = lanes + (c + 1) * 2 * width;
    for (Index lane = 0; lane < width; ++lane) {
      add_exactly(total.hi, total.lo, lane_sums[lane], lane_sums[width + lane]);
    }
  }
  std::fill_n(lanes, (p + 3) * 2 * width, 0.0);
}

}  // namespace

void mixed_residual_sums(Context context, const MixedRows& rows, const double* origin,
                         const std::vector<ExactModel>& given, Matrix hi, Matrix lo,
                         Matrix residuals) {
  const Kernels& kernels = context.kernels;
  const MixedPlan plan(context, rows, origin, true);
  const Index d = rows.features, size = 2 * (d + 2), cols = plan.strip_cols() - 1;
  PerWorker<Scratch> scratches(context.team);
  for (Index first = 0; first < hi.rows; first += kModelsPerPass) {
    const Index batch = lesser(kModelsPerPass, hi.rows - first);
    std::vector<Model> models;
    for (Index m = 0; m < batch; ++m) models.emplace_back(plan, given[first + m]);
    const auto compute = [&](Index index, int worker, double* slot) {
      Scratch& scratch = scratches.get(worker, kernels, plan);
      MixedChunk& chunk = scratch.chunk;
      auto* sums = reinterpret_cast<Doubled*>(slot);
      chunk.weigh(index * plan.chunk, plan.chunk, MixedChunk::Factor::presence);
      chunk.read(MixedChunk::Order::sorted);
      chunk.each_strip(false, [&](Index row, Index count, Strip strip) {
        for (Index c = 0; c < cols; ++c) {
          std::copy_n(strip.data + c * strip.stride, strip.rows, scratch.hi[c + 1]);
        }
        kernels.centre_exactly(columns_of(scratch.hi.strip(strip.rows), 1, cols),
                               columns_of(scratch.lo.strip(strip.rows), 1, cols),
                               plan.shift.data());
        for (Index m = 0; m < batch; ++m) {
          add_strip(kernels, scratch, row, count, models[m], scratch.lanes[m], sums + m * (d + 2));
          if (!residuals.rows) continue;
          std::copy_n(scratch.residuals.data, count, residuals[first + m] + chunk.first + row);
        }
      });
      for (Index m = 0; m < batch; ++m) {
        fold_lanes(plan, kernels.width, scratch.lanes[m], sums + m * (d + 2));
      }
    };
    const auto merge = [&](double* sum, const double* more) {
      for (Index at = 0; at < batch * size; at += 2) {
        add_exactly(sum[at], sum[at + 1], more[at], more[at + 1]);
      }
    };
    const Buffer root =
        reduce(context.team, plan.chunks(), plan.cost(30 * batch), batch * size, compute, merge);
    for (Index m = 0; m < batch; ++m) {
      const double* sums = &root[m * size];
      for (Index j = 0; j < d + 2; ++j) {
        const Doubled lost = times({sums[2 * d], sums[2 * d + 1]}, j < d ? -plan.rest[j] : 0);
        add_exactly(hi[first + m][j], lo[first + m][j], sums[2 * j], sums[2 * j + 1]);
        add_exactly(hi[first + m][j], lo[first + m][j], lost.hi, lost.lo);
      }
    }
  }
}

}  // namespace gramfit
