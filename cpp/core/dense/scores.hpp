// The passes behind robust covariances. The rows have one target, and with z = [x | y] - origin its
// residual is r = z[d] - z[:d] . model[:d] - model[d]. A row of weight zero is absent.
#pragma once

#include "core/dense/moments.hpp"

namespace gramfit {

struct Residuals {
  Rows rows;
  const double* origin;
  const double* model;
};

// A row counts for w c (r / unit)^2 / (1 - h)^power, where c is w if `precision` and else 1, and
// the leverage h is c |[1, z[:d]] to_basis|^2.
struct ScoreWeights {
  double unit;
  Matrix to_basis;
  int power;
  bool precision;
};

// The moments of z[:d] with those weights. Returns the greatest leverage, or 0 if `power` is.
double score_moments(Context context, const Residuals& residuals, const ScoreWeights& weights,
                     MomentSums& out);

// For each code, a row of `out`: the number of its rows that are present, then their sums of w r
// and of w r z[:d]. Throws if a row that is present has a code out of range.
void cluster_sums(Context context, const Residuals& residuals, const Table& codes, Matrix out);

}  // namespace gramfit
