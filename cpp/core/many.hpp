// Many small fits: the moments of short runs of rows, and their solutions. backends/many.py lays
// out the arrays. `parts` is 1 for float64, 2 for double-double and 3 for triple-double.
#pragma once

#include "core/context.hpp"
#include "core/rows.hpp"

namespace gramfit {

// Place i stands for the row order[i], or for row i if `order` is null. A bad entry throws.
struct OrderedRows {
  Rows rows;
  const Index* order;
  Index places;
};

struct Run {
  Index start;
  Index stop;
};

// A window ends at each place of `ends`. It holds the places of `ends` so far, those of `back` that
// are within its length, and the tile's middle state. `back` starts within the first window.
struct Tile {
  Run ends;
  Run back;
};

Index state_size(LaneShape shape);

// The widths of a result: with the parameters, with their errors too, and with all details.
Index result_width(LaneShape shape, bool intercept, int level);

// Lists the rows by rising code, in their own order within one. Rows with a negative code are left
// out. `starts` has count + 1 entries.
void sort_codes(Context context, const Index* codes, Index rows, Index count, Index* order,
                Index* starts);

void run_moments(Context context, const OrderedRows& rows, const std::vector<Run>& runs,
                 Index parts, Matrix out);
void merge_moments(Context context, LaneShape shape, Index parts, Matrix a, Matrix b, Matrix out);
void solve_moments(Context context, const SolveRule& rule, Index parts, Matrix states, Matrix out);

// Writes each window's result to the row of `out` that it ends at. `middles` may have no rows.
void solve_windows(Context context, const OrderedRows& rows, const std::vector<Tile>& tiles,
                   Index window, const SolveRule& rule, Index parts, Matrix middles, Matrix out);

}  // namespace gramfit
