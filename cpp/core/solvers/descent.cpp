#include "core/solvers/descent.hpp"

namespace gramfit {
namespace {

constexpr Index kHessianRowsPerTask = 32;
// A batch of this many numbers is worth sharing between threads. Smaller ones share the models.
constexpr Index kSharedBatch = 1 << 19;

void take_step(StepRule step, Iterates iterates, Index m) {
  double *coef = iterates.coef[m], *memory = iterates.memory[m];
  const double* gradient = iterates.gradient[m];
  const Index d = iterates.coef.cols;
  if (step.momentum >= 0) {
    for (Index j = 0; j < d; ++j) {
      const double push = step.momentum * (coef[j] - memory[j]);
      memory[j] = coef[j];
      coef[j] += push - step.rates[m] * step.scale[j] * gradient[j];
    }
    return;
  }
  double uphill = 0;
  for (Index j = 0; j < d; ++j) {
    coef[j] -= step.rates[m] * step.scale[j] * gradient[j];
    uphill += gradient[j] * (coef[j] - memory[j]);
  }
  if (uphill > 0) iterates.streak[m] = 0;
  const double streak = static_cast<double>(iterates.streak[m]++), share = streak / (streak + 3);
  for (Index j = 0; j < d; ++j) {
    const double push = share * (coef[j] - memory[j]);
    memory[j] = coef[j];
    coef[j] += push;
  }
}

}  // namespace

Surface quadratic_surface(Context context, Matrix hessian, Matrix linear, const double* constants) {
  return [=](Matrix coef, Matrix gradient, double* losses) {
    const Kernels& kernels = context.kernels;
    const Index d = coef.cols;
    context.team.run(ceil_div(d, kHessianRowsPerTask), cost_of(d * d * coef.rows),
                     [&](Index task, int) {
                       const Index first = task * kHessianRowsPerTask;
                       for (Index i = first; i < lesser(d, first + kHessianRowsPerTask); ++i) {
                         for (Index m = 0; m < coef.rows; ++m) {
                           gradient[m][i] = kernels.dot(hessian[i], coef[m], d) - linear[m][i];
                         }
                       }
                     });
    for (Index m = 0; m < coef.rows; ++m) {
      const double change =
          kernels.dot(coef[m], gradient[m], d) - kernels.dot(coef[m], linear[m], d);
      losses[m] = std::max(constants[m] + change / 2, 0.0);
    }
  };
}

Surface row_surface(Context context, const Regression& problem, double total_weight) {
  return [=](Matrix coef, Matrix out, double* losses) {
    gradient(context, problem, nullptr, problem.rows.count(), coef, out, losses);
    for (Index m = 0; m < coef.rows; ++m) {
      losses[m] /= 2 * total_weight;
      for (Index j = 0; j < coef.cols; ++j) out[m][j] /= total_weight;
    }
  };
}

void descend(const Surface& surface, StepRule step, StopRule stop, Iterates iterates,
             Matrix losses) {
  const Index models = iterates.coef.rows;
  for (Index epoch = 0; epoch < losses.rows; ++epoch) {
    if (std::count(iterates.status, iterates.status + models, kRunning) == 0) return;
    for (Index m = 0; m < models; ++m) {
      if (iterates.status[m] == kRunning) take_step(step, iterates, m);
    }
    surface(iterates.coef, iterates.gradient, losses[epoch]);
    for (Index m = 0; m < models; ++m) {
      double size = 0;
      for (Index j = 0; j < iterates.coef.cols; ++j) {
        const double shrinkage = step.penalty * iterates.coef[m][j];
        losses[epoch][m] += shrinkage * iterates.coef[m][j] / 2;
        const double slope = (iterates.gradient[m][j] += shrinkage) * stop.scale[j];
        size += slope * slope;
      }
      if (iterates.status[m] != kRunning) continue;
      ++iterates.epochs[m];
      if (!(losses[epoch][m] <= stop.ceilings[m])) {
        iterates.status[m] = kDiverged;
      } else if (size <= stop.goals[m]) {
        iterates.status[m] = kConverged;
      }
    }
  }
}

void descend_batches(Context context, const Regression& problem, Minibatches batches, StepRule step,
                     Matrix anchor, Matrix coef, Matrix velocity, Matrix total) {
  const Index d = coef.cols, models = coef.rows;
  // Runs models [first, first + count) on copies, which share no cache line with other threads.
  const auto run = [&](Index first, Index count, auto add_gradient) {
    const OwnedMatrix point(count, d), slope(count, d), speed(count, d), sum(count, d);
    const Buffer squares(count);
    for (Index m = 0; m < count; ++m) {
      std::copy_n(coef[first + m], d, point[m]);
      std::copy_n(velocity[first + m], d, speed[m]);
    }
    for (Index done = 0; done < batches.count; done += batches.size) {
      const Index size = lesser(batches.size, batches.count - done);
      add_gradient(done, size, point, slope, squares.data());
      const double per_weight = 1 / (static_cast<double>(size) * batches.mean_weight);
      for (Index m = 0; m < count; ++m) {
        context.kernels.batch_step({step.rates[first + m], step.momentum, step.penalty, per_weight,
                                    step.scale, anchor[first + m]},
                                   slope[m], point[m], speed[m], sum[m], d);
      }
    }
    for (Index m = 0; m < count; ++m) {
      std::copy_n(point[m], d, coef[first + m]);
      std::copy_n(speed[m], d, velocity[first + m]);
      context.kernels.axpy(1, sum[m], total[first + m], d);
    }
  };
  if (batches.size * d >= kSharedBatch) {
    return run(0, models, [&](Index done, Index size, Matrix point, Matrix slope, double* squares) {
      gradient(context, problem, batches.order + done, size, point, slope, squares);
    });
  }
  const Index share = std::max<Index>(ceil_div(models, context.team.size()), 1);
  context.team.run(
      ceil_div(models, share), cost_of(batches.count * d * models), [&](Index task, int) {
        const Index first = task * share, count = lesser(share, models - first);
        RowGradient rows(context.kernels, problem, first, count);
        run(first, count, [&](Index done, Index size, Matrix point, Matrix slope, double* squares) {
          rows.add_listed(batches.order + done, size, batches.count - done, point, slope.data,
                          squares);
        });
      });
}

}  // namespace gramfit
