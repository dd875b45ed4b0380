// Many small fits: the moments of short runs of rows, and their solutions. backends/many.py lays
// out the arrays. `parts` is 1 for float64, 2 for double-double and 3 for triple-double.
#pragma once

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

// With a half-life, the weight at place i is multiplied by fraction[i] * 2^doublings[i]. A state
// holds its weights over 2^doublings[i] of a place i nearby, so that they stay in range.
struct Growth {
  const Index* doublings = nullptr;
  const double* fraction = nullptr;
};

// Place i stands for the row order[i], or for row i if `order` is null. A bad entry throws.
struct OrderedRows {
  Rows rows;
  const Index* order;
  Index places;
  Growth growth{};
};

struct Run {
  Index start;
  Index stop;
};

// A window ends at each place of `ends`. It holds the places of `ends` so far, those of `back` that
// are not before its start, and the tile's middle state. `back` starts within the first window.
struct Tile {
  Run ends;
  Run back;
};

// The window that ends at place i starts at first[i]. If `first` is null, each has `length` places.
struct WindowStarts {
  Index length;
  const Index* first = nullptr;
};

Index state_size(LaneShape shape);

// The widths of a result: with the parameters, with their errors too, and with all details.
Index result_width(LaneShape shape, bool intercept, int level);

// Lists the rows by rising code, in their own order within one. Rows with a negative code are left
// out. `starts` has count + 1 entries.
void sort_codes(Context context, const Index* codes, Index rows, Index count, Index* order,
                Index* starts);

// Finds where each window of `span` ticks starts, among the rising `times` of each group. Returns
// the starts of tiles in which every window holds the tile's first place, and which have at most
// `longest` places, and windows that start at most that far apart.
std::vector<Index> time_windows(const Index* times, const std::vector<Run>& groups, Index span,
                                Index longest, Index* first);

// A run's state is in the weights of its first place.
void run_moments(Context context, const OrderedRows& rows, const std::vector<Run>& runs,
                 Index parts, Matrix out);
void merge_moments(Context context, LaneShape shape, Index parts, Matrix a, Matrix b, Matrix out);
void solve_moments(Context context, const SolveRule& rule, Index parts, Matrix states, Matrix out);

// Writes each window's result to the row of `out` that it ends at. `middles` may have no rows, and
// is in the weights of each tile's first place. `worst` gets each tile's greatest error, and the
// least rank of its windows that have enough rows.
void solve_windows(Context context, const OrderedRows& rows, const std::vector<Tile>& tiles,
                   WindowStarts starts, const SolveRule& rule, Index parts, Matrix middles,
                   Matrix out, Matrix worst);

// Predicts row i by row codes[i] of `models`, or as NaN if that is negative. For each target, a
// model has a constant if `intercept`, then slopes of x less the same row of `centres`, if any.
// With `remainders` in their place, the sum starts from that, and is taken in double-double.
void predict_many(Context context, const Table& x, const Index* codes, Matrix models,
                  Matrix centres, Matrix remainders, bool intercept, Matrix out);

}  // namespace gramfit
