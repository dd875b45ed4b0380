// The normal equations of absorbed effects, once the first set is eliminated. With one other set,
// their matrix S is the Laplacian of a graph on that set's levels.
#pragma once

#include "core/effects/levels.hpp"

namespace gramfit {

// Cells in order of the first set. Its level g has the star of cells from starts[g] to the next.
struct Stars {
  std::vector<Index> starts;
  std::vector<LevelSet> others;
  CellWeights weights;
  // For each slope of the first set, a value q for each cell. Within a star these are orthonormal
  // or zero, and orthogonal to the constant.
  std::vector<const double*> basis{};

  Index count() const { return static_cast<Index>(starts.size()) - 1; }
};

// Let t be the sum of a cell's rows of `values`, each times its set's value. A star gets the effect
// u = (sums - sum w t) / sum w, and for each slope sums - sum w q t. Those are written to `solved`,
// a block of rows for each. Each other level gets the sum of w value (t + u + the slopes times q).
// An input that has no data is zero, and such an output is not written. With no `sums` there must
// be no `solved`, and out = S values.
void sweep(Context context, const Stars& stars, Matrix values, Matrix sums, Matrix solved,
           Matrix out);

// The diagonal of the Laplacian of the first of the others.
void schur_diagonal(Context context, const Stars& stars, double* out);

// Step i eliminates order[i], which passes shares[j] to neighbours[j] for j from starts[i] to the
// next. The last level of a component has no neighbours, and the inverse pivot 0.
struct LaplacianFactor {
  std::vector<Index> order, starts, neighbours;
  std::vector<double> shares, inverse_pivots;
};

// An approximate Cholesky factor of that Laplacian, about as sparse as its graph.
LaplacianFactor factor_laplacian(Context context, const Stars& stars);

// Solves in place, for each column.
void solve_laplacian(Context context, const LaplacianFactor& factor, Matrix values);

}  // namespace gramfit
