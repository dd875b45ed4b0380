// Missing values. `counts` starts as zeros and gains the NaNs of each column of [x | y | weights],
// then the rows that have any. A row whose weight is zero or negative counts nothing.
#pragma once

#include "core/dense/moments.hpp"

namespace gramfit {

// out[i] = whether row i has a missing value.
void find_gaps(Context context, const Rows& rows, bool* out, Index* counts);

// The moments of the rows that have none.
void moments_without_gaps(Context context, MomentJob job, bool centre, MomentSums& out,
                          Index* counts);

}  // namespace gramfit
