// Passes with one result for each row, or for each group of rows. Here z = x - shift.
#pragma once

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

// out[o][i] = z[i] . models[o] + bias[o].
void project(Context context, const Table& x, const double* shift, Matrix models,
             const double* bias, Matrix out);

// out[i] = the sum over j of (z[i][j] * scale[j])^2.
void squared_norms(Context context, const Table& x, const double* shift, const double* scale,
                   double* out);

// out[groups[i]] += factor[i] * z[i], for the rows whose factor is not zero.
void group_sums(Context context, const Table& x, const double* shift, const double* factor,
                const Index* groups, Matrix out);

}  // namespace gramfit
