// Work that only reads, or only multiplies, for a benchmark to time.
#pragma once

#include "core/base/context.hpp"

namespace gramfit {

// Reads every number once and returns their sum.
double probe_read(Context context, const double* data, Index count);

// Multiplies and adds in registers on every thread, and returns the number of operations.
double probe_multiply(Context context, Index rounds);

}  // namespace gramfit
