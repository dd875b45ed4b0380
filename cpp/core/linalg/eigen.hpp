// Eigenvalues of a symmetric matrix, and the pseudoinverse. Both read the lower triangle, which
// must be finite, and write into zeros.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// Values ascend; row i of `vectors` belongs to value i.
void eigh(Context context, Matrix a, double* values, Matrix vectors);

// Eigenvalues no larger in size than `cutoff` times the largest count as zero.
void pinv(Context context, Matrix a, double cutoff, Matrix inverse);

}  // namespace gramfit
