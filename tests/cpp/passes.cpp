#include <numeric>

#include "core/dense/folds.hpp"
#include "core/dense/moments.hpp"
#include "core/dense/residual.hpp"
#include "core/dense/rowwise.hpp"
#include "core/solvers/small_fit.hpp"
#include "samples.hpp"

namespace gramfit::selftest {
namespace {

struct Summed {
  Summed(Trial& trial, const MomentJob& job, bool centre)
      : cross(job.rows.cols() + 1, job.rows.x.cols),
        vectors(2, job.rows.cols()),
        out{cross, vectors[0], vectors[1], {}} {
    moments(trial.context, job, centre, out);
  }

  Vector cross_times(const Vector& probe) const {
    return times(cross.block(0, 0, cross.rows - 1, cross.cols), probe);
  }

  Dense cross, vectors;
  MomentSums out;
};

const Check moments_check("moments", [](Trial& trial) {
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const Summed summed(trial, {s.rows, s.origin.data(), nullptr}, false);
    const Vector probe = trial.whole(s.d, 1, 1000);
    expect_all(trial, "a cross product", summed.cross_times(probe).data(),
               transpose_times(s.z, s.weighted(times(s.features(), probe))));
    expect_all(trial, "a sum", summed.out.sums, transpose_times(s.z, s.weights));
    Vector squares(s.z.cols);
    WeightTotals totals{};
    for (Index i = 0; i < s.n; ++i) {
      const double weight = s.weights[i];
      if (weight > 0) add(totals, {weight, std::log(weight), 1});
      for (Index j = 0; j < s.z.cols; ++j) squares[j] += weight * s.z[i][j] * s.z[i][j];
    }
    expect_all(trial, "a sum of squares", summed.out.squares, squares);
    trial.expect("the weight", summed.out.weights.sum, totals.sum);
    trial.expect("the count", summed.out.weights.count, totals.count);
    trial.expect("the log weight", summed.out.weights.log_sum, totals.log_sum, 1e-11 * s.n);
  }
});

const Check folds_check("moments of folds", [](Trial& trial) {
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const Index cols = s.z.cols, folds = 2;
    std::vector<Index> codes(s.n);
    for (Index i = 0; i < s.n; ++i) codes[i] = i * i % 7 % 3;
    const Dense cross(folds * (cols + 1), s.d), vectors(2 * folds, cols);
    std::vector<MomentSums> out;
    for (Index f = 0; f < folds; ++f) {
      out.push_back(
          {cross.block(f * (cols + 1), 0, cols + 1, s.d), vectors[2 * f], vectors[2 * f + 1], {}});
    }
    const Column column{reinterpret_cast<const char*>(codes.data()), sizeof(Index), Dtype::i64};
    fold_moments(trial.context, s.rows, s.origin.data(), column, out);
    const Vector probe = trial.whole(s.d, 1, 1000);
    for (Index f = 0; f < folds; ++f) {
      Vector weights = s.weights, along = s.weighted(times(s.features(), probe));
      for (Index i = 0; i < s.n; ++i) {
        if (codes[i] != f) weights[i] = along[i] = 0;
      }
      expect_all(trial, "a cross product", times(out[f].cross.block(0, 0, cols, s.d), probe).data(),
                 transpose_times(s.z, along));
      expect_all(trial, "a sum", out[f].sums, transpose_times(s.z, weights));
      trial.expect("the weight", out[f].weights.sum,
                   std::accumulate(weights.begin(), weights.end(), 0.0));
    }
  }
});

// Rows of lower * z, whitened by `lower`, are those of z. Centring then rounds.
const Check whitening_check("whitened and centred moments", [](Trial& trial) {
  for (const Index d : {1, 9, 25, 170}) {
    const Sample s(trial, {401, d, Layout::rows, Dtype::f64, true});
    const Dense lower(d, d), mixed(s.n, d);
    fill_unit_lower(trial, lower);
    for (Index i = 0; i < s.n; ++i) {
      for (Index j = 0; j < d; ++j) mixed[i][j] = plain_dot(lower[j], s.z[i], j + 1) + s.origin[j];
    }
    const Rows rows{mixed.table(), s.rows.y, s.rows.weights};
    const Summed summed(trial, {rows, s.origin.data(), lower.data}, true);
    const Vector probe = trial.whole(d, 1, 9);
    Vector along = times(s.features(), probe);
    const double mean = plain_dot(along.data(), s.weights.data(), s.n) /
                        std::accumulate(s.weights.begin(), s.weights.end(), 0.0);
    for (double& value : along) value -= mean;
    expect_all(trial, "a cross product", summed.cross_times(probe).data(),
               transpose_times(s.z, s.weighted(along)), 1e-8 * d);
  }
});

const Check compensated_check("compensated residual sums", [](Trial& trial) {
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const Vector coef = trial.whole(s.d, -3, 4), zeros(s.d);
    const Dense hi(1, s.d + 2), lo(1, s.d + 2);
    residual_sums(trial.context, s.rows, s.origin.data(),
                  {{coef.data(), zeros.data(), 0.5, 0, s.d + 1}}, hi, lo, {}, true);
    Vector r = times(s.features(), coef);
    for (Index i = 0; i < s.n; ++i) r[i] = s.z[i][s.d + 1] - r[i] - 0.5;
    const Vector wr = s.weighted(r), products = transpose_times(s.features(), wr);
    for (Index j = 0; j < s.d; ++j) trial.expect("a product", hi[0][j] + lo[0][j], products[j]);
    trial.expect("the sum of squares", hi[0][s.d + 1], plain_dot(wr.data(), r.data(), s.n));
  }
});

// The constant's low part is too small for float64 to see beside the residual.
const Check residual_check("residual sums", [](Trial& trial) {
  constexpr double kTiny = 0x1p-60;
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const Vector coef = trial.whole(s.d, -3, 4), zeros(s.d);
    const Dense hi(1, s.d + 2), lo(1, s.d + 2), kept(1, s.n);
    residual_sums(trial.context, s.rows, s.origin.data(),
                  {{coef.data(), zeros.data(), 0.5, kTiny, s.d + 1}}, hi, lo, kept);
    Vector r = times(s.features(), coef);
    for (Index i = 0; i < s.n; ++i) {
      r[i] = s.z[i][s.d + 1] - r[i] - 0.5;
      if (s.weights[i] > 0) trial.expect("a residual", kept[0][i], r[i]);
    }
    const Vector wr = s.weighted(r);
    Vector large = transpose_times(s.features(), wr);
    Vector small = transpose_times(s.features(), s.weights);
    large.push_back(std::accumulate(wr.begin(), wr.end(), 0.0));
    small.push_back(std::accumulate(s.weights.begin(), s.weights.end(), 0.0));
    for (Index j = 0; j <= s.d; ++j) {
      trial.expect("what float64 loses", (hi[0][j] - large[j]) + lo[0][j], -kTiny * small[j]);
    }
    trial.expect("the sum of squares", hi[0][s.d + 1], plain_dot(wr.data(), r.data(), s.n));
  }
});

const Check projection_check("projections", [](Trial& trial) {
  for (const Form form : forms(false)) {
    const Sample s(trial, form);
    const Index count = s.n > 1000 ? 2 : s.d == 2 ? 101 : trial.draw(1, 9);
    const Dense models(count, s.d, trial.whole(count * s.d, -3, 4)), out(count, s.n);
    const Vector bias = trial.whole(count, -9, 9), probe = trial.whole(count, 1, 1000);
    project(trial.context, s.rows.x, s.origin.data(), models, bias.data(), out);
    Vector wanted = times(s.features(), transpose_times(models, probe));
    for (double& value : wanted) value += plain_dot(bias.data(), probe.data(), count);
    expect_all(trial, "a projection", transpose_times(out, probe).data(), wanted);
  }
});

const Check rowwise_check("row norms and group sums", [](Trial& trial) {
  constexpr Index kGroups = 5;
  for (const Form form : forms(false)) {
    const Sample s(trial, form);
    const Vector scale = trial.whole(s.d, 1, 4), factor = trial.whole(s.n, 0, 3);
    Vector norms(s.n), wanted_norms(s.n), wanted_sums(kGroups * s.d);
    std::vector<Index> groups(s.n);
    for (Index i = 0; i < s.n; ++i) {
      groups[i] = trial.draw(0, kGroups);
      for (Index j = 0; j < s.d; ++j) {
        const double value = s.z[i][j];
        wanted_norms[i] += value * value * scale[j] * scale[j];
        wanted_sums[groups[i] * s.d + j] += factor[i] * value;
      }
    }
    squared_norms(trial.context, s.rows.x, s.origin.data(), scale.data(), norms.data());
    expect_all(trial, "a row's norm", norms.data(), wanted_norms);
    const Dense sums(kGroups, s.d);
    group_sums(trial.context, s.rows.x, s.origin.data(), factor.data(), groups.data(), sums);
    expect_all(trial, "a group's sum", sums.data, wanted_sums);
  }
});

// Exact sums cannot show a change of order, so here the origin is not whole.
const Check rounding_check("rounded moments", [](Trial& trial) {
  for (const Form form : forms()) {
    if (form.n < 1000) continue;
    const Sample s(trial, form);
    const Vector origin(s.z.cols, 1 / 3.0);
    const Summed summed(trial, {s.rows, origin.data(), nullptr}, true);
    for (Index i = 0; i < s.d; ++i) {
      for (Index j = 0; j <= i; ++j)
        trial.expect("a mirror", summed.cross[i][j], summed.cross[j][i]);
    }
  }
});

// Each row comes twice, with residuals of 1 and -1, so the exact fit is known.
const Check small_fit_check("small fit", [](Trial& trial) {
  for (const Index d : {1, 7, 25}) {
    const Index n = 302;
    const Vector coef = trial.whole(d, 1, 9), start(d, 1 / std::sqrt(static_cast<double>(d)));
    const Dense x(n, d, trial.whole(n * d, 990, 1010)), y(n, 1);
    for (Index i = 0; i < n; ++i) {
      if (i % 2) std::copy_n(x[i - 1], d, x[i]);
      y[i][0] = plain_dot(x[i], coef.data(), d) + (i % 2 ? 1 : -1);
    }
    const Dense cross(d + 2, d), row(8, d + 1), lower(d, d), terms(d + 1, d + 1), found(1, d);
    const MomentSums sums{cross, row[0], row[1], {}};
    SmallFit fit{sums, row[2], row[3], row[4], lower, terms, found, row[5], row[6], row[7]};
    const Rows rows{x.table(), y.table(), Table{}};
    const SmallFitLimits limits{1e-14, 16, 1e-10, 1e-15, 1e-90, 8, 3};
    trial.expect("success", fit_small(trial.context, rows, true, 0, start.data(), limits, fit),
                 true);
    expect_all(trial, "a coefficient", found[0], coef);
    trial.expect("the intercept", fit.intercept[0], 0, 1e-18);
    trial.expect("the RSS", fit.rss[0], n, 1e-12);
    trial.expect("small bounds", fit.error < 1e-22 && fit.rss_error < 1e-7, true);
  }
});

}  // namespace
}  // namespace gramfit::selftest
