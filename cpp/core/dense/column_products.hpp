// The products of a few columns with very many, in one reading of the many.
#pragma once

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

// out[i][j] += the sum over the rows of weight * y[i] * (x[j] - shift[j]).
void add_column_products(Context context, const Rows& rows, const double* shift, Matrix out);

}  // namespace gramfit
