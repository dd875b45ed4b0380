// The pass of iterative refinement, in double-double arithmetic.
#pragma once

#include "core/context.hpp"
#include "core/rows.hpp"

namespace gramfit {

// With z = [x | y] - origin, each model has the residual r = z[target] - z . coef - constant. Its
// row of hi + lo, zeros at first, becomes the sums of w r z[j] for each feature, of w r, and of
// w r r. If `residuals` has rows, each model's r goes there too.
void residual_sums(Context context, const Rows& rows, const double* origin,
                   const std::vector<ExactModel>& models, Matrix hi, Matrix lo, Matrix residuals);

}  // namespace gramfit
