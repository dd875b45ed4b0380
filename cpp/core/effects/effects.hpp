// Passes over rows less their effects. Row i of z is that of [x | y], less the origin, less the row
// of each layer for each of its levels, times its value if that set has values. That is summed in
// double-double and rounded once, so effects that are far larger than z cost it no digits. A row of
// weight zero is absent.
#pragma once

#include "core/effects/levels.hpp"
#include "core/mixed/mixed.hpp"

namespace gramfit {

struct WithinRows {
  MixedRows rows;  // of dense parts and indicators
  const double* origin;
  std::vector<LevelSet> sets;
  std::vector<const double*> layers;  // packed tables over the levels

  Index cols() const { return rows.features + rows.y.cols; }
};

// Both matrices lie in `storage`, with padded rows.
struct WithinSums {
  Buffer storage;
  Matrix by_level;
  Matrix products;  // only the lower triangle of each square is set
  Index present;    // the rows whose weight is not zero
};

// z itself, packed, with zeros in the rows that are absent.
void take_effects(Context context, const WithinRows& job, Matrix out);

// For each level, the sum of w z, times the set's values. With `products`, also the sum of w z z'.
WithinSums level_sums(Context context, const WithinRows& job, bool products);

// The residual r of target t is z . models[t], and its score is w r [1, z[:d]].
struct WithinScores {
  Matrix models;
  std::vector<LevelSet> clusters;
  const double* units;  // of each target's residuals; null for no products
  bool precision;
  bool* used;  // false at first; set for each cluster that has a row
};

// `by_level` has a row for each cluster and target: the sum of the scores. `products` has a square
// for each target: the sum over rows of c w (r / unit)^2 [1, z[:d]] [1, z[:d]]', where c is w if
// `precision`, and else 1.
WithinSums within_scores(Context context, const WithinRows& job, const WithinScores& scores);

}  // namespace gramfit
