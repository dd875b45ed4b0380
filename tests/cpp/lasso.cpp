#include "core/solvers/lasso.hpp"

#include "core/dense/column_products.hpp"
#include "samples.hpp"

namespace gramfit::selftest {
namespace {

const Check column_products_check("column products", [](Trial& trial) {
  for (const auto& [n, d] : {std::pair<Index, Index>{1, 1}, {200, 401}, {3100, 3}}) {
    const Dense x(n, d, trial.whole(n * d, -9, 9)), y(n, 3, trial.whole(n * 3, -9, 9)), out(3, d);
    const Vector shift = trial.whole(d, -3, 3), roots = trial.whole(n, 0, 3);
    const Dense weights(n, 1);
    for (Index i = 0; i < n; ++i) weights[i][0] = roots[i] * roots[i];
    add_column_products(trial.context, {x.table(), y.table(), weights.table()}, shift.data(), out);
    for (Index j = 0; j < d; ++j) {
      double wanted = 0;
      for (Index i = 0; i < n; ++i) wanted += weights[i][0] * y[i][j % 3] * (x[i][j] - shift[j]);
      trial.expect("a product", out[j % 3][j], wanted);
    }
  }
});

// The shapes reach the blocked factorisation, and columns that depend on the free ones.
const Check lasso_check("lasso", [](Trial& trial) {
  for (const auto& [n, d] : {std::pair<Index, Index>{3, 1}, {100, 70}, {12, 70}, {4, 520}}) {
    trial.situation = std::to_string(n) + " by " + std::to_string(d);
    const Dense x(n, d, trial.whole(n * d, -9, 9)), gram(d, d), found(3, d), products(3, d);
    const Vector y = trial.whole(n, -99, 99), probe = trial.whole(d, 1, 99), zeros(d), ones(d, 1);
    const Vector low(d, -2), high(d, 3), penalties{1, 200, 0.01};
    Vector linear(d), errors(3);
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < d; ++j) {
        linear[j] += x[i][j] * y[i];
        trial.context.kernels.axpy(x[i][j], x[i], gram[j], d);
      }
    }
    std::vector<Index> tied(3), steps(3);
    const LassoProgram program{gram,         zeros.data(), ones.data(),   low.data(),
                               zeros.data(), high.data(),  linear.data(), zeros.data(),
                               1e-13,        1e-11,        1e-11};
    solve_lasso(trial.context, program, penalties.data(), zeros.data(), probe.data(),
                {found, products, errors.data(), tied.data(), steps.data()});
    for (Index m = 0; m < 3; ++m) {
      for (Index j = 0; j < d; ++j) {
        const double descent = linear[j] - trial.context.kernels.dot(gram[j], found[m], d);
        const double moved = found[m][j] + descent;
        const double shrunk = moved - std::clamp(moved, -penalties[m], penalties[m]);
        trial.expect("a proximal step", std::clamp(shrunk, low[j], high[j]), found[m][j], 1e-8);
        trial.record(found[m][j]);
      }
    }
  }
});

// The last column is a weighted mean of the first two. It ties with them only while both are in
// use, so a tie that was found at one penalty must be dropped at a higher one.
const Check ties_check("lasso ties", [](Trial& trial) {
  const Vector penalties{1, 2, 6, 2, 20, 1}, zeros(3), ones(3, 1), low(3, -99), high(3, 99);
  const std::vector<Index> ties{1, 1, 0, 1, 0, 1};
  for (const double share : {0.5, 1.0 / 3}) {
    const Dense gram(3, 3), found(6, 3), products(6, 3);
    gram[0][0] = gram[1][1] = 1;
    gram[0][2] = gram[2][0] = share;
    gram[1][2] = gram[2][1] = 1 - share;
    gram[2][2] = share * share + (1 - share) * (1 - share);
    const Vector linear{10, 4, 10 * share + 4 * (1 - share)}, probe{1, 2, 3};
    const LassoProgram program{gram,         zeros.data(), ones.data(),   low.data(),
                               zeros.data(), high.data(),  linear.data(), zeros.data(),
                               1e-13,        1e-11,        1e-11};
    Vector errors(6);
    std::vector<Index> tied(6), steps(6);
    solve_lasso(trial.context, program, penalties.data(), zeros.data(), probe.data(),
                {found, products, errors.data(), tied.data(), steps.data()});
    for (Index m = 0; m < 6; ++m) {
      trial.situation = "share " + std::to_string(share) + ", penalty " + std::to_string(m);
      // A third is no round multiple, so that tie stays in doubt.
      trial.expect("the tie", tied[m], ties[m] * (share == 0.5 ? 1 : 2));
      trial.expect("the bound", errors[m], 0, 1e-8);
      for (Index j = 0; j < 2; ++j) {
        trial.expect("a fitted value", products[m][j], std::max(linear[j] - penalties[m], 0.0),
                     1e-9);
      }
    }
  }
});

}  // namespace
}  // namespace gramfit::selftest
