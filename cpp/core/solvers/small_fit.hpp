// A whole small fit: moments, Cholesky and one step of refinement. It is the
// usual route of the accuracy ladder in one call, and gives up wherever the ladder has a choice.
#pragma once

#include "core/dense/moments.hpp"

namespace gramfit {

// The terms are those of the ladder, which sets them.
struct SmallFitLimits {
  double noise;
  double most_cancelled;
  double most_contraction;
  double rss_rounding;
  double least_sum;
  Index sample_rows;  // at least 1
  Index power_steps;
};

// Every output starts as zeros.
struct SmallFit {
  MomentSums sums;     // `squares` is about the mean, like `cross`
  double* mean;        // d + k
  double* mean_error;  // d + k
  double* scale;       // d
  Matrix lower;        // the factor of the penalised Gram matrix, once scaled to a unit diagonal
  Matrix terms;        // square: `Basis.of_terms`. It is left out if it has no rows
  Matrix coef;         // k by d
  double* intercept;   // k
  double* level;       // k: the prediction at `mean`, or 0 with no intercept
  double* rss;         // k
  double inverse_norm = 0;
  double error = 0, rss_error = 0;  // relative bounds, for the worst target
};

// There must be rows. `start` is a unit vector for power iteration. Returns whether `out` is
// within the limits; if not, it holds nothing of use.
bool fit_small(Context context, const Rows& rows, bool intercept, double alpha, const double* start,
               SmallFitLimits limits, SmallFit& out);

}  // namespace gramfit
