// Reduction of a symmetric matrix to tridiagonal form, by blocks of Householder reflections.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// Finds A = B' T B from the lower triangle of `a`, which it destroys. T has `diagonal`, and
// beside[i] between entries i and i + 1. `basis` starts as zeros and becomes B.
void tridiagonalise(Context context, Matrix a, double* diagonal, double* beside, Matrix basis);

}  // namespace gramfit
