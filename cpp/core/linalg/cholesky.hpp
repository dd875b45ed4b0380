// The Cholesky factorisation and solves with its factor.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// Reads the lower triangle of `a`, adds `boost` (null, or one number per row) to its diagonal, and
// writes the factor into `lower`, with each row divided by its `scale` (null for ones). Returns the
// first pivot that is not positive, or -1.
Index cholesky(Context context, const Table& a, const double* boost, Matrix lower,
               const double* scale = nullptr);

// Replaces each row b of `rows` by the x that solves lower x = b, or lower' x = b.
void solve_lower(Context context, Matrix lower, bool transposed, Matrix rows);

}  // namespace gramfit
