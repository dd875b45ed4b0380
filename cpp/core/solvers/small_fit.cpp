#include "core/solvers/small_fit.hpp"

#include <algorithm>
#include <cmath>

#include "core/dense/residual.hpp"
#include "core/linalg/cholesky.hpp"

namespace gramfit {
namespace {

// Sets `origin` to the mean of `count` rows, which is exact for a constant.
void guess_origin(const Kernels& kernels, const Rows& rows, Index count, double* origin) {
  const OwnedMatrix sample(count, rows.cols());
  std::vector<Index> chosen(count);
  for (Index i = 0; i < count; ++i) chosen[i] = i * rows.count() / count;
  kernels.gather(rows.x, chosen.data(), count, sample.data, sample.stride, 1);
  kernels.gather(rows.y, chosen.data(), count, sample.data + rows.x.cols, sample.stride, 1);
  for (Index j = 0; j < rows.cols(); ++j) {
    for (Index i = 1; i < count; ++i) origin[j] += sample[i][j] - sample[0][j];
    origin[j] = sample[0][j] + origin[j] / static_cast<double>(count);
  }
}

bool measure(Context context, const Rows& rows, bool intercept, SmallFitLimits limits,
             SmallFit& out) {
  // False for NaN, for 0, and anywhere near overflow or underflow.
  const auto is_moderate = [&](double sum) {
    return sum > limits.least_sum && sum < 1 / limits.least_sum;
  };
  guess_origin(context.kernels, rows, std::min(limits.sample_rows, rows.count()), out.mean);
  moments(context, {rows, out.mean, nullptr}, true, out.sums);
  for (Index j = 0; j < rows.cols(); ++j) {
    const double offset = out.sums.sums[j] / out.sums.weights.sum, uncentred = out.sums.squares[j];
    const double squares = out.sums.squares[j] -= offset * out.sums.sums[j];
    const bool stands_for_intercept = !intercept && j < rows.x.cols && uncentred == 0;
    const double size =
        stands_for_intercept ? out.sums.weights.sum * out.mean[j] * out.mean[j] : squares;
    if (!is_moderate(size) || uncentred > limits.most_cancelled * squares) return false;
    add_exactly(out.mean[j], out.mean_error[j], offset, 0);
  }
  return is_moderate(out.sums.weights.sum);
}

// Replaces b by the x that solves lower lower' x = b, and returns b . x.
double solve(Context context, Matrix lower, double* b) {
  const Matrix row{b, 1, lower.rows, lower.rows};
  solve_lower(context, lower, false, row);
  const double product = context.kernels.dot(b, b, row.cols);
  solve_lower(context, lower, true, row);
  return product;
}

double estimate_inverse_norm(Context context, Matrix lower, const double* start, Index steps) {
  std::vector<double> vector(start, start + lower.rows);
  double norm = 1;
  for (Index step = 0; step < steps; ++step) {
    for (double& entry : vector) entry /= norm;
    solve(context, lower, vector.data());
    norm = std::sqrt(context.kernels.dot(vector.data(), vector.data(), lower.rows));
  }
  return norm;
}

// As `Basis.of_terms`, step for step, so that a fit has the same errors once saved and loaded.
bool whiten_terms(Context context, bool intercept, SmallFitLimits limits, SmallFit& out) {
  const Index d = out.lower.rows, size = d + intercept;
  const Matrix slopes = out.terms.block(0, intercept, size, d);
  if (intercept) out.terms[0][0] = 1 / std::sqrt(out.sums.weights.sum);
  for (Index j = 0; j < d; ++j) {
    if (intercept) slopes[0][j] = -out.mean[j] / out.scale[j];
    slopes[j + intercept][j] = 1 / out.scale[j];
  }
  solve_lower(context, out.lower, false, slopes);
  return context.kernels.dot(out.terms[0], out.terms[0], size) < 1 / limits.least_sum;
}

}  // namespace

bool fit_small(Context context, const Rows& rows, bool intercept, double alpha, const double* start,
               SmallFitLimits limits, SmallFit& out) {
  const Index d = rows.x.cols, k = rows.y.cols;
  if (!measure(context, rows, intercept, limits, out)) return false;
  // Without an intercept, the equations are about zero.
  const std::vector<double> zeros(d + k), penalty(d, alpha);
  const double* origin = intercept ? out.mean : zeros.data();
  const double* offset = intercept ? out.mean_error : zeros.data();
  const double weight = out.sums.weights.sum;
  const OwnedMatrix cross(d + k, d);
  for (Index i = 0; i < d + k; ++i) {
    const double level = intercept ? 0 : weight * out.mean[i];
    for (Index j = 0; j < d; ++j) cross[i][j] = out.sums.cross[i][j] + level * out.mean[j];
    const double squares = out.sums.squares[i] + level * out.mean[i] + alpha;
    if (!(squares < 1 / limits.least_sum)) return false;
    if (i < d) out.scale[i] = std::sqrt(squares);
  }
  if (cholesky(context, cross.table(), penalty.data(), out.lower) >= 0) return false;
  double share = 0;  // the largest that the promise's scale is of the factor's
  for (Index i = 0; i < d; ++i) {
    share = std::max(share, std::sqrt(out.sums.squares[i]) / out.scale[i]);
    for (Index j = 0; j <= i; ++j) out.lower[i][j] /= out.scale[i];
  }
  out.inverse_norm = estimate_inverse_norm(context, out.lower, start, limits.power_steps);
  const double contraction = limits.noise * out.inverse_norm;
  if (!(contraction <= limits.most_contraction)) return false;

  const OwnedMatrix hi(k, d + 1), lo(k, d + 1);  // the coefficients, then the constant at `origin`
  std::vector<double> step(d);
  // Moves model m by the `step` that solves for `rhs`, and returns what RSS + penalty loses by it.
  const auto correct = [&](Index m, const double* rhs, double mean_residual) {
    for (Index j = 0; j < d; ++j) step[j] = rhs[j] / out.scale[j];
    const double gain = solve(context, out.lower, step.data());
    for (Index j = 0; j < d; ++j) {
      step[j] /= out.scale[j];
      add_exactly(hi[m][j], lo[m][j], step[j], 0);
      mean_residual -= step[j] * offset[j];
    }
    add_exactly(hi[m][d], lo[m][d], mean_residual, 0);
    return gain;
  };
  std::vector<ExactModel> models;
  for (Index m = 0; m < k; ++m) {
    correct(m, cross[d + m], offset[d + m]);
    models.push_back({hi[m], lo[m], hi[m][d], lo[m][d], d + m});
  }
  const OwnedMatrix sums(k, d + 2), sums_lo(k, d + 2);
  residual_sums(context, rows, origin, models, sums, sums_lo, {});
  for (Index m = 0; m < k; ++m) {
    const double total = intercept ? sums[m][d] : 0, mean_residual = total / weight;
    for (Index j = 0; j < d; ++j)
      add_product(sums[m][j], sums_lo[m][j], -alpha, hi[m][j], lo[m][j]);
    context.kernels.axpy(-total, offset, sums[m], d);
    const double gain = correct(m, sums[m], mean_residual), before = sums[m][d + 1];
    out.rss[m] = before - total * mean_residual - gain;
    out.level[m] = origin[d + m] + hi[m][d];
    double size = 0, intercept_lo = 0;
    add_exactly(out.intercept[m] = origin[d + m], intercept_lo, hi[m][d], lo[m][d]);
    for (Index j = 0; j < d; ++j) {
      const double coef = out.coef[m][j] = hi[m][j];
      add_product(out.intercept[m], intercept_lo, -origin[j], coef, lo[m][j]);
      out.rss[m] -= alpha * step[j] * (2 * coef - step[j]);
      size += coef * coef * out.sums.squares[j];
    }
    // See "Refinement" in docs/derivations.md.
    const double error = share * contraction * std::sqrt(gain * out.inverse_norm / size);
    const double slope = alpha > 0 ? 2 * std::sqrt(gain * before) : 0;
    const double rss_error = contraction * (gain + slope) + limits.rss_rounding * before;
    if (!(std::isfinite(error) && out.rss[m] > 0)) return false;
    out.error = std::max(out.error, error);
    out.rss_error = std::max(out.rss_error, rss_error / out.rss[m]);
  }
  return out.terms.rows == 0 || whiten_terms(context, intercept, limits, out);
}

}  // namespace gramfit
