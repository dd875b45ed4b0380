// The eigenvectors of a symmetric tridiagonal matrix, by Cuppen's divide and conquer.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// The matrix has `diagonal`, and beside[i] between entries i and i + 1. Its norm is near 1.
// `diagonal` becomes the eigenvalues, in no order, and the zeros of `vectors` a row for each.
void divide_and_conquer(Context context, double* diagonal, const double* beside, Matrix vectors);

}  // namespace gramfit
