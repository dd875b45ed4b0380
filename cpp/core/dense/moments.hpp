// The one pass behind every exact fit: weighted sums and cross products of [x | y].
#pragma once

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

// With z = [x | y] - origin. If `lower` is set, z's x part is then replaced by lower^-1 z.
struct MomentJob {
  Rows rows;
  const double* origin;
  const double* lower;  // d by d, row-major, or null
  // If set, makes each thread's stand-in for the rows' weights, for strips up to a length.
  std::function<std::unique_ptr<Weigher>(int worker, Index most_rows)> weigher{};
  // Products of two different features may be taken in float32, and added up so within a slab.
  bool single = false;
};

// Every output starts as zeros.
struct MomentSums {
  Matrix cross;     // (d + k + 1) by d: the sums of w z[i] z[j], then a row for those of w z[j]
  double* sums;     // d + k: of w z
  double* squares;  // d + k: of w z z
  WeightTotals weights;
};

// With `centre`, the cross products (not the squares) are taken about the mean of z.
void moments(Context context, const MomentJob& job, bool centre, MomentSums& out);

// Whether `sum_by_columns` can take the job.
bool suits_columns(const MomentJob& job);

// The ways to add up. Each fills the lower triangle of `cross`, and y's sums and squares.
void sum_by_columns(Context context, const MomentJob& job, MomentSums& out);
void sum_by_strips(Context context, const MomentJob& job, MomentSums& out);
void sum_by_panels(Context context, const MomentJob& job, MomentSums& out);
// Fills the rest of `out` from those.
void finish_moments(Context context, bool centre, MomentSums& out);

inline void add(WeightTotals& total, const WeightTotals& part) {
  total = {total.sum + part.sum, total.log_sum + part.log_sum, total.count + part.count};
}

}  // namespace gramfit
