// Reduction of a symmetric matrix to tridiagonal form, by blocks of Householder reflections.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// Finds A = B' T B from the lower triangle of `a`. T has `diagonal`, and beside[i] between entries
// i and i + 1. `a` and `tau` are left holding the reflections that make up B.
void tridiagonalise(Context context, Matrix a, double* diagonal, double* beside, double* tau);

// Multiplies a square of `rows` by B, which turns eigenvectors of T into those of A.
void reflect_back(Context context, Matrix a, const double* tau, Matrix rows);

}  // namespace gramfit
