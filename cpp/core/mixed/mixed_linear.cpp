// Predictions and gradients on a mixed table.
#include "core/base/reduce.hpp"
#include "core/mixed/mixed_chunk.hpp"

namespace gramfit {
namespace {

typedef double Two __attribute__((vector_size(16), aligned(8), may_alias));

// Models share each reading of an entry in twos, so a pair's coefficients or sums alternate.
// Calls visit(T{}, m) with T as Two for models m and m + 1, or as double for a last one.
template <class Visit>
void each_pair(Index models, Visit visit) {
  for (Index m = 0; m < models; m += 2) m + 1 < models ? visit(Two{}, m) : visit(0.0, m);
}

Index place_in_pairs(Index m, Index j, Index models, Index d) {
  return (m | 1) < models ? (m & ~1) * d + 2 * j + m % 2 : m * d + j;
}

Two& at(Two, double* data, Index j) { return *reinterpret_cast<Two*>(data + 2 * j); }
double& at(double, double* data, Index j) { return data[j]; }
Two down(Two, const double* data, Index stride) { return Two{data[0], data[stride]}; }
double down(double, const double* data, Index) { return data[0]; }
void add_down(double value, double* data, Index) { data[0] += value; }
void add_down(Two value, double* data, Index stride) {
  data[0] += value[0];
  data[stride] += value[1];
}

// Two sums take turns, so that an addition need not wait for the one before it.
template <class T, class Entries>
inline __attribute__((always_inline)) T dot(T zero, const Entries& entries, double* coef) {
  T sum = zero, other = zero;
  entries([&](double value, Index j) {
    const T next = other + value * at(zero, coef, j);
    other = sum;
    sum = next;
  });
  return sum + other;
}

// The two loops over the entries of rows from `row`. Inlined, they would run out of registers.
template <class T, class Each>
__attribute__((noinline)) void add_dots(T zero, Each given, const double* owed, Index row,
                                        Index count, double* coef, double* out, Index stride) {
  const Each each = given;
  for (Index i = 0; i < count; ++i) {
    const T sum = dot(zero, each(row + i), coef);
    add_down(owed ? sum * owed[row + i] : sum, out + i, stride);
  }
}

// As `add_dots`, and then adds each row times its result to `sums`, while its entries are at hand.
template <class T, class Each>
__attribute__((noinline)) void add_and_scatter(T zero, Each given, const double* owed, Index row,
                                               Index count, double* coef, double* out, Index stride,
                                               double* sums) {
  const Each each = given;
  for (Index i = 0; i < count; ++i) {
    const auto entries = each(row + i);
    const double row_factor = owed ? owed[row + i] : 1;
    const T sum = dot(zero, entries, coef);
    const T factor = (down(zero, out + i, stride) + sum * row_factor) * row_factor;
    add_down(sum * row_factor, out + i, stride);
    entries([=](double value, Index j) { at(zero, sums, j) += value * factor; });
  }
}

// Models as the two forms of a chunk need them.
class Predictor {
 public:
  Predictor(const Kernels& kernels, const MixedPlan& plan, Matrix coef)
      : kernels_(kernels),
        plan_(plan),
        coef_(coef),
        on_strip_(coef.rows, plan.strip_cols()),
        pairs_(coef.rows * coef.cols) {}

  // Call this when `coef` has changed. With targets, the predictions become residuals.
  void refresh(const double* bias, const Index* targets) const {
    const Index p = plan_.dense_cols(), d = coef_.cols;
    for (Index m = 0; m < coef_.rows; ++m) {
      for (Index j = 0; j < d; ++j) pairs_[place_in_pairs(m, j, coef_.rows, d)] = coef_[m][j];
      for (Index c = 0; c < p; ++c) on_strip_[m][c] = coef_[m][plan_.dense[c]];
      if (targets && targets[m] >= 0) on_strip_[m][p + targets[m]] = -1;
      on_strip_[m][on_strip_.cols - 1] =
          (bias ? bias[m] : 0) - kernels_.dot(coef_[m], plan_.rest.data(), d);
    }
  }

  // With `sums`, the sparse columns' products with `out` are added to those.
  template <class Each>
  void predict(Each each, const double* owed, Index row, Index count, Strip strip, Strip out,
               double* sums = nullptr) const {
    kernels_.combine(strip, {on_strip_.data, 1, on_strip_.stride}, out, {});
    each_pair(coef_.rows, [&](auto zero, Index m) {
      double *coef = &pairs_[m * coef_.cols], *predicted = out.data + m * out.stride;
      if (!sums) return add_dots(zero, each, owed, row, count, coef, predicted, out.stride);
      add_and_scatter(zero, each, owed, row, count, coef, predicted, out.stride,
                      sums + m * coef_.cols);
    });
  }

 private:
  const Kernels& kernels_;
  const MixedPlan& plan_;
  Matrix coef_;
  OwnedMatrix on_strip_;
  Buffer pairs_;
};

class Gradient {
 public:
  Gradient(Context context, const MixedPlan& plan, const Index* targets, Matrix coef)
      : context_(context),
        plan_(plan),
        targets_(targets),
        models_(coef.rows),
        stride_(round_up(plan.strip_cols(), 8)),
        predictor_(context.kernels, plan, coef),
        chunks_(context.team),
        residuals_(context.team) {}

  // Over some rows, at the present value of `coef`.
  void find(Index first, Index count, Matrix out, double* squares) {
    const Index d = plan_.rows.features, size = models_ * (stride_ + d + 1);
    predictor_.refresh(nullptr, targets_);
    const Buffer total = reduce_sum(
        context_, ceil_div(count, plan_.chunk), cost_of(count * plan_.row_size * 4 * models_), size,
        [&](Index index, int worker, double* slot) {
          const Index done = index * plan_.chunk;
          add(first + done, lesser(plan_.chunk, count - done), worker, slot);
        });
    for (Index m = 0; m < models_; ++m) {
      const double *dense = &total[m * stride_], *sparse = &total[models_ * stride_];
      for (Index j = 0; j < d; ++j) out[m][j] = sparse[place_in_pairs(m, j, models_, d)];
      context_.kernels.axpy(-dense[plan_.strip_cols() - 1], plan_.rest.data(), out[m], d);
      for (Index c = 0; c < plan_.dense_cols(); ++c) out[m][plan_.dense[c]] = dense[c];
      squares[m] = sparse[models_ * d + m];
    }
  }

 private:
  void add(Index first, Index rows, int worker, double* slot) {
    const Kernels& kernels = context_.kernels;
    const Index d = plan_.rows.features;
    MixedChunk& chunk = chunks_.get(worker, kernels, plan_);
    const OwnedMatrix& residuals = residuals_.get(worker, models_, plan_.strip);
    chunk.weigh(first, rows, MixedChunk::Factor::root);
    double* sparse = slot + models_ * stride_;
    chunk.read_lazily([&](auto each, const double* owed) {
      chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
        predictor_.predict(each, owed, row, count, strip, residuals.strip(strip.rows), sparse);
        kernels.strip_dots(residuals.strip(strip.rows), strip, slot, stride_, {});
        for (Index m = 0; m < models_; ++m) {
          sparse[models_ * d + m] += kernels.dot(residuals[m], residuals[m], count);
        }
      });
    });
  }

  Context context_;
  const MixedPlan& plan_;
  const Index* targets_;
  Index models_, stride_;
  Predictor predictor_;
  PerWorker<MixedChunk> chunks_;
  PerWorker<OwnedMatrix> residuals_;
};

}  // namespace

void mixed_project(Context context, const MixedRows& rows, const double* origin, Matrix models,
                   const double* bias, Matrix out) {
  const MixedPlan plan(context, rows, origin);
  const Predictor predictor(context.kernels, plan, models);
  predictor.refresh(bias, nullptr);
  PerWorker<OwnedMatrix> scratches(context.team);
  const auto visit = [&](MixedChunk& chunk, int worker) {
    const OwnedMatrix& values = scratches.get(worker, models.rows, plan.strip);
    chunk.read_lazily([&](auto each, const double* owed) {
      chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
        predictor.predict(each, owed, row, count, strip, values.strip(strip.rows));
        for (Index m = 0; m < out.rows; ++m)
          std::copy_n(values[m], count, out[m] + chunk.first + row);
      });
    });
  };
  each_chunk(context, plan, plan.cost(8 * models.rows), visit);
}

void mixed_gradient(Context context, const MixedRows& rows, const double* origin,
                    const Index* targets, Matrix coef, Matrix out, double* squares) {
  const MixedPlan plan(context, rows, origin);
  Gradient(context, plan, targets, coef).find(0, rows.count, out, squares);
}

void mixed_batches(Context context, const MixedRows& rows, const double* origin,
                   const Index* targets, Minibatches batches, StepRule step, Matrix anchor,
                   Matrix coef, Matrix velocity, Matrix total) {
  const MixedPlan plan(context, rows, origin);
  Gradient gradient(context, plan, targets, coef);
  const OwnedMatrix slope(coef.rows, coef.cols);
  const Buffer squares(coef.rows);
  for (Index done = 0; done < rows.count; done += batches.size) {
    const Index size = lesser(batches.size, rows.count - done);
    gradient.find(done, size, slope, squares.data());
    const double per_weight = 1 / (static_cast<double>(size) * batches.mean_weight);
    for (Index m = 0; m < coef.rows; ++m) {
      context.kernels.batch_step(
          {step.rates[m], step.momentum, step.penalty, per_weight, step.scale, anchor[m]}, slope[m],
          coef[m], velocity[m], total[m], coef.cols);
    }
  }
}

}  // namespace gramfit
