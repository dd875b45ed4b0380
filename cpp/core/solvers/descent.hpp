// Many steps of gradient descent in one call, for several models at once.
#pragma once

#include "core/dense/gradient.hpp"

namespace gramfit {

// A step subtracts rates[model] * scale * (gradient + penalty * coef).
struct StepRule {
  const double* rates;
  const double* scale;
  double penalty;
  double momentum;  // the heavy ball's; below zero, Nesterov's with restarts
};

// A model has converged when the sum of (gradient * scale)^2 is below its goal, and diverged when
// its loss is not below its ceiling.
struct StopRule {
  const double* scale;
  const double* goals;
  const double* ceilings;
};

enum Status : Index { kRunning = 0, kConverged = 1, kDiverged = 2 };

// One row or entry for each model. `gradient` is that at `coef`, penalty included.
struct Iterates {
  Matrix coef;
  Matrix memory;  // the point that momentum is measured from
  Matrix gradient;
  Index* streak;  // steps since momentum last restarted
  Index* status;
  Index* epochs;
};

// Writes each model's gradient and loss, without the penalty.
using Surface = std::function<void(Matrix coef, Matrix gradient, double* losses)>;

// The loss w' H w / 2 - linear[model] . w + constants[model].
Surface quadratic_surface(Context context, Matrix hessian, Matrix linear, const double* constants);
// The sum of w r r, over twice the total weight.
Surface row_surface(Context context, const Regression& problem, double total_weight);

// Takes a step for each row of `losses`, which gets the loss after it, until no model is running.
void descend(const Surface& surface, StepRule step, StopRule stop, Iterates iterates,
             Matrix losses);

struct Minibatches {
  const Index* order;  // rows whose weight is not zero
  Index count;
  Index size;
  double mean_weight;
};

// Takes one step for each batch, on its mean gradient plus `anchor`, and adds each new point to
// `total`. Momentum is the heavy ball's.
void descend_batches(Context context, const Regression& problem, Minibatches batches, StepRule step,
                     Matrix anchor, Matrix coef, Matrix velocity, Matrix total);

}  // namespace gramfit
