#include "core/solvers/descent.hpp"

#include <array>

#include "samples.hpp"

namespace gramfit::selftest {
namespace {

// Models for a sample, which take each target in turn and then a target of zeros.
struct Models {
  Models(Trial& trial, const Sample& of, Index count)
      : sample(of), coef(count, of.d, trial.whole(count * of.d, -3, 4)) {
    for (Index m = 0; m < count; ++m) targets.push_back((m + 1) % (Sample::kTargets + 1) - 1);
  }

  Regression problem() const { return {sample.rows, sample.origin.data(), targets.data()}; }

  // The sums of w r z over the listed rows, then that of w r r.
  Vector plain_gradient(Index m, const double* at, const Index* order, Index count) const {
    Vector sums(sample.d + 1);
    for (const Index* row = order; row != order + count; ++row) {
      const double* z = sample.z[*row];
      const double r = plain_dot(z, at, sample.d) - (targets[m] < 0 ? 0 : z[sample.d + targets[m]]);
      const double wr = sample.weights[*row] * r;
      for (Index j = 0; j < sample.d; ++j) sums[j] += wr * z[j];
      sums.back() += wr * r;
    }
    return sums;
  }

  const Sample& sample;
  Dense coef;
  std::vector<Index> targets;
};

std::vector<Index> shuffled_live_rows(Trial& trial, const Sample& sample) {
  std::vector<Index> order;
  for (Index i = 0; i < sample.n; ++i) {
    if (sample.weights[i] == 0) continue;
    order.push_back(i);
    std::swap(order.back(), order[trial.draw(0, order.size())]);
  }
  return order;
}

const Check gradient_check("gradients", [](Trial& trial) {
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const std::vector<Index> order = shuffled_live_rows(trial, s);
    const Index live = order.size();
    for (const Index count : {1, 3, 7}) {
      if (s.n > 1000 && count > 1) continue;
      const Models models(trial, s, count);
      const Dense all(count, s.d), listed(count, s.d), squares(2, count);
      gradient(trial.context, models.problem(), nullptr, s.n, models.coef, all, squares[0]);
      gradient(trial.context, models.problem(), order.data(), live, models.coef, listed,
               squares[1]);
      for (Index m = 0; m < count; ++m) {
        Vector wanted = models.plain_gradient(m, models.coef[m], order.data(), live);
        trial.expect("the squares of all rows", squares[0][m], wanted.back());
        trial.expect("the squares of listed rows", squares[1][m], wanted.back());
        wanted.pop_back();
        expect_all(trial, "the gradient of all rows", all[m], wanted);
        expect_all(trial, "the gradient of listed rows", listed[m], wanted);
      }
    }
  }
});

const Check batches_check("mini-batches", [](Trial& trial) {
  constexpr Index kModels = 7;
  constexpr double kPenalty = 0.25, kMomentum = 0.5, kMeanWeight = 3.5;
  for (const auto& [n, d, size] : {std::array<Index, 3>{99, 1, 1}, {301, 9, 8}, {6001, 25, 300}}) {
    for (const Layout layout : {Layout::rows, Layout::list}) {
      const Sample s(trial, {n, d, layout, Dtype::f64, true});
      const std::vector<Index> order = shuffled_live_rows(trial, s);
      const Index live = order.size();
      const Models models(trial, s, kModels);
      const Vector rates(kModels, 1e-4), scale = trial.whole(d, 1, 3);
      const Dense coef(kModels, d, {models.coef.data, models.coef.data + kModels * d});
      const Dense anchor(kModels, d, trial.whole(kModels * d, -3, 4));
      const Dense velocity(kModels, d), total(kModels, d);
      descend_batches(trial.context, models.problem(), {order.data(), live, size, kMeanWeight},
                      {rates.data(), scale.data(), kPenalty, kMomentum}, anchor, coef, velocity,
                      total);
      for (Index m = 0; m < kModels; ++m) {
        Vector at(models.coef[m], models.coef[m] + d), speed(d), sum(d);
        for (Index done = 0; done < live; done += size) {
          const Index count = lesser(size, live - done);
          const Vector slope = models.plain_gradient(m, at.data(), &order[done], count);
          for (Index j = 0; j < d; ++j) {
            const double gradient =
                slope[j] / (count * kMeanWeight) + kPenalty * at[j] + anchor[m][j];
            speed[j] = kMomentum * speed[j] - rates[m] * scale[j] * gradient;
            sum[j] += at[j] += speed[j];
          }
        }
        expect_all(trial, "a coefficient", coef[m], at, 1e-12);
        expect_all(trial, "a velocity", velocity[m], speed, 1e-12);
        expect_all(trial, "a total", total[m], sum, 1e-10);
      }
    }
  }
});

// With curvature 4, a rate of 1/4 lands in one step, 1/2 bounces for ever, and 1 diverges.
const Check bowl_check("descent on a form", [](Trial& trial) {
  constexpr Index kSteps = 6;
  for (const Index d : {1, 9, 500}) {
    trial.situation = "order " + std::to_string(d);
    const Dense hessian(d, d), linear(3, d, Vector(3 * d, 4));
    for (Index j = 0; j < d; ++j) hessian[j][j] = 4;
    const Dense coef(3, d), memory(3, d), slope(3, d, Vector(3 * d, -4)), losses(kSteps, 3);
    const Vector rates{0.25, 0.5, 1}, ones(d, 1), goals(3), start(3, 2.0 * d);
    Index streak[3]{}, status[3]{}, epochs[3]{};
    descend(quadratic_surface(trial.context, hessian, linear, start.data()),
            {rates.data(), ones.data(), 0, 0}, {ones.data(), goals.data(), start.data()},
            {coef, memory, slope, streak, status, epochs}, losses);
    expect_all(trial, "the minimiser", coef[0], ones);
    expect_all(trial, "a last loss", losses[kSteps - 1], {0, 2.0 * d, 18.0 * d});
    expect_all(trial, "a status", Vector(status, status + 3).data(),
               {kConverged, kRunning, kDiverged});
    expect_all(trial, "the epochs", Vector(epochs, epochs + 3).data(), {1, kSteps, 1});
  }
});

}  // namespace
}  // namespace gramfit::selftest
