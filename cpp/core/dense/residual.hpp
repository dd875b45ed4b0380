// The pass of iterative refinement, in double-double arithmetic.
#pragma once

#include <cmath>

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

inline void add_exactly(double& hi, double& lo, double term_hi, double term_lo) {
  const double sum = hi + term_hi, from_term = sum - hi;
  const double error = (hi - (sum - from_term)) + (term_hi - from_term) + (lo + term_lo);
  hi = sum + error;
  lo = error - (hi - sum);
}

// Adds a (hi + lo) to a sum in double-double.
inline void add_product(double& sum_hi, double& sum_lo, double a, double hi, double lo) {
  const double product = a * hi;
  add_exactly(sum_hi, sum_lo, product, std::fma(a, hi, -product) + a * lo);
}

// With z = [x | y] - origin, each model has the residual r = z[target] - z . coef - constant. Its
// row of hi + lo, zeros at first, becomes the sums of w r z[j] for each feature, of w r, and of
// w r r. If `residuals` has rows, each model's r goes there too. With `compensated`, r and w r are
// rounded to float64, the coefficients' low parts are ignored, and sums keep about 86 bits.
void residual_sums(Context context, const Rows& rows, const double* origin,
                   const std::vector<ExactModel>& models, Matrix hi, Matrix lo, Matrix residuals,
                   bool compensated = false);

}  // namespace gramfit
