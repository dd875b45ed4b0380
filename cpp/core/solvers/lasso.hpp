// Minimises a convex quadratic plus absolute values, within bounds, by an active-set method.
// backends/protocol.py states the problem, and backends/reference/lasso.py is the specification.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// x'(gram + diag(ridge))x / 2 - (linear + linear_lo)'x + penalty * sum(factors * |x - kink|).
struct LassoProgram {
  Matrix gram;
  const double *ridge, *factors, *low, *kink, *high, *linear, *linear_lo;
  // In units that give the matrix a unit diagonal:
  double noise;         // the error in the matrix
  double linear_error;  // the error in the linear term
  double slack;         // a slope below this, plus what the noise can cause, counts as none
};

// A row or an entry for each penalty.
struct LassoPoints {
  Matrix x;
  Matrix products;  // (gram + diag(ridge)) x
  double* errors;   // bound the distance to a minimiser, in those units
  Index* tied;      // whether a dependent column could move at no cost: 1, or 2 if it may be near
  Index* steps;
};

// Each penalty starts from the solution of the one before. `probe` is a random vector.
void solve_lasso(Context context, const LassoProgram& program, const double* penalties,
                 const double* start, const double* probe, const LassoPoints& out);

}  // namespace gramfit
