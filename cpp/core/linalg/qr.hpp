// Householder QR with pivoting, which reveals rank and is accurate for rows of any size.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// Each row of `columns` is a column of [A | B], and A has `pivoted` of them. On return they hold
// [R | Q' B], where A[:, order] = Q R and the diagonal of R never grows in size.
void pivoted_qr(Context context, Matrix columns, Index pivoted, Index* order);

}  // namespace gramfit
