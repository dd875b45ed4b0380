// The fused gradient. With z = [x | y] - origin and r = z . coef - z[target], each model gets the
// sums of w r z and of w r r from one reading of x.
#pragma once

#include "core/base/context.hpp"
#include "core/base/rows.hpp"

namespace gramfit {

struct Regression {
  Rows rows;
  const double* origin;
  const Index* targets;  // for each model, a column of y, or -1 for zeros
};

// Adds the gradient of chosen rows. One thread's scratch space.
class RowGradient {
 public:
  RowGradient(const Kernels& kernels, const Regression& problem, Index first_model, Index models);

  // `coef` and `gradient` have rows of one stride, padded with zeros to a multiple of 8. `known`
  // entries of `order` may be read, to fetch ahead.
  void add_listed(const Index* order, Index count, Index known, Matrix coef, double* gradient,
                  double* squares);
  // The same for a run of rows of a row-major x.
  void add_run(Index row, Index count, Matrix coef, double* gradient, double* squares);

 private:
  void add_piece(const Index* order, Index count, Index known, Matrix coef, double* gradient,
                 double* squares);

  const Kernels& kernels_;
  const Rows& rows_;
  const double* target_origin_;
  bool in_place_;
  bool needs_y_ = false;
  Index piece_;
  OwnedMatrix origin_, copy_, y_, weights_;
  std::vector<Index> counting_, run_;
  std::vector<const double*> targets_;
};

// Over `count` rows listed in `order`, or over all rows if it is null. Overwrites its outputs.
void gradient(Context context, const Regression& problem, const Index* order, Index count,
              Matrix coef, Matrix out, double* squares);

}  // namespace gramfit
