// What the core and the loops of `lanes.hpp` agree on.
#pragma once

#include "kernels/table.hpp"

namespace gramfit {

struct LaneShape {
  Index features;
  Index cols;  // the targets included
};

// Where column i's products start in a state: those with earlier features, then its squares.
static inline Index lane_row_start(LaneShape shape, Index i) {
  const Index within = lesser(i, shape.features);
  return within * (within + 1) / 2 + (i - within) * (shape.features + 1);
}

// As in backends/many.py.
struct SolveRule {
  LaneShape shape;
  bool intercept;
  Index width;
  double alpha;
  double least_rows;
  double noise;
  double rank_noise;
  double tolerance;
  double ridge_tolerance;
  double least_sum;
  double rss_floor;
  double rss_share;
  bool centred = false;
  const double* rounding = nullptr;
};

// Every pointer is aligned to a vector.
struct LaneKernels {
  void (*add_row)(LaneShape, const double* state, const double* row, double* to, double* scratch);
  void (*merge)(LaneShape, const double* a, const double* b, double* to, double* scratch);
  void (*shrink)(LaneShape, const double* state, const double* divisors, double* to);
  void (*solve)(const SolveRule&, const double* state, double* scratch, double* out);
  void (*gather_runs)(Column, const Index* firsts, Index count, double* to, Index step);
};

}  // namespace gramfit
