// The moments of each fold of some interleaved rows, from one reading.
#pragma once

#include <vector>

#include "core/dense/moments.hpp"

namespace gramfit {

// As `moments` without centring, for the rows whose code is each position in `out`. A row with
// any other code is skipped. Every thread holds a few copies of all the sums.
void fold_moments(Context context, const Rows& rows, const double* origin, Column codes,
                  std::vector<MomentSums>& out);

}  // namespace gramfit
