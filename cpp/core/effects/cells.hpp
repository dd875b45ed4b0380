// The table of cells: the combinations of levels that have rows.
#pragma once

#include "core/effects/levels.hpp"

namespace gramfit {

struct Cells {
  std::vector<LevelSet> sets;
  Index count;
  double* weights;
  bool* lone;  // the cell is one row
};

// Merges the `out.count` rows of `sets` that have the same codes, in rising order of the first. A
// row of weight zero is absent. `weights` and `lone` have one column, or none for ones. `out` has
// room for every row. Returns the number of cells. If neither has a column and no rows merge,
// the weights and flags of `out`, which would all be 1, are not written.
Index merge_cells(Context context, const std::vector<LevelSet>& sets, const Table& weights,
                  const Table& lone, const Cells& out);

// Removes each lone cell that is the last in one of its levels, until there is none. `lone` is null
// if all `count` cells are. Fills `totals` with each level's weight in the cells that are kept.
void peel_singletons(Context context, const std::vector<LevelSet>& sets, Index count,
                     CellWeights weights, const bool* lone, bool* kept, double* totals);

// For each level of two sets, the least level that a chain of cells joins it to. Every level
// must have a cell, so that the search can stop once the smaller set is connected.
void components(Context context, LevelSet a, LevelSet b, Index count, Index* roots);

// For each level, the cluster of its rows, or -1 if it has none. Returns false, and leaves
// `enclosing` undefined, if some level has rows in two clusters.
bool nest_levels(Context context, LevelSet set, const Code* clusters, Index count,
                 Index* enclosing);

}  // namespace gramfit
