// Sums of runs of adjacent rows, which are the scores of the Newey-West covariance.
#pragma once

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

// Column t of `out` is the sum of factor[i] * [1, x[i] - shift] over rows t to t + span - 1, and
// there are x.rows - span + 1 columns. A row whose factor is zero adds nothing, whatever it holds.
void moving_sums(Context context, const Table& x, const double* shift, const double* factor,
                 Index span, Matrix out);

}  // namespace gramfit
