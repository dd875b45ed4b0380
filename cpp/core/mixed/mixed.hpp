// A table whose parts are dense, sparse or indicators, and the passes over it. Each gives what its
// namesake gives on the same numbers written out, in time that follows the stored entries.
#pragma once

#include "core/dense/moments.hpp"
#include "core/solvers/descent.hpp"

namespace gramfit {

// A window on CSR or CSC arrays. Nothing in them is trusted: a pass throws where they are
// malformed, and skips an entry outside the window. Within a column of CSC, indices must not fall.
struct Compressed {
  const void* starts;   // those of the window's rows of CSR, or columns of CSC, and one more
  const void* indices;  // both are int64 if `wide`, and else int32
  bool wide;
  Column values;
  Index stored;  // the length of `indices` and `values`
  Index first;   // the index of the window's first column of CSR, or row of CSC
  Index extent;  // how many indices there are, in the window or not
};

struct Part {
  enum class Kind { dense, indicators, csr, csc };

  Kind kind;
  Index cols;
  Table table{};              // the dense numbers, or one column of codes; a negative one is NaN
  Table values{};             // of indicators: one column, or none for ones
  std::vector<Index> places;  // of indicators: each code's column, or -1 for none
  Compressed sparse{};
};

struct MixedRows {
  std::vector<Part> parts;
  Index count;
  Index features;
  Table y;
  Table weights;  // one column, or none
  // The sparse columns to shift as dense ones, if the caller knows. That saves counting them.
  std::optional<std::vector<Index>> full{};
};

// `out.cross` is (d + k) by d.
void mixed_moments(Context context, const MixedRows& rows, const double* origin, bool centre,
                   MomentSums& out);
// `out.cross` has a column for each of the first few targets, and no other.
void mixed_column_moments(Context context, const MixedRows& rows, const double* origin,
                          MomentSums& out);

void mixed_residual_sums(Context context, const MixedRows& rows, const double* origin,
                         const std::vector<ExactModel>& models, Matrix hi, Matrix lo,
                         Matrix residuals);

void mixed_gradient(Context context, const MixedRows& rows, const double* origin,
                    const Index* targets, Matrix coef, Matrix out, double* squares);
// As `descend_batches`, on the rows in their own order.
void mixed_batches(Context context, const MixedRows& rows, const double* origin,
                   const Index* targets, Minibatches batches, StepRule step, Matrix anchor,
                   Matrix coef, Matrix velocity, Matrix total);

// These three write a number for each row. The last is [1, z] form [1, z]', with z = x - origin.
void mixed_project(Context context, const MixedRows& rows, const double* origin, Matrix models,
                   const double* bias, Matrix out);
void mixed_norms(Context context, const MixedRows& rows, const double* origin, const double* scale,
                 double* out);
void mixed_forms(Context context, const MixedRows& rows, const double* origin, Matrix form,
                 double* out);

// `counts`, zeros at first, is for [x | y | weights].
void mixed_gaps(Context context, const MixedRows& rows, bool* gaps, Index* counts);
// Adds w (x - origin) to the row of `out` for each row's group. Here a weight may be negative.
void mixed_group_sums(Context context, const MixedRows& rows, const double* origin,
                      const Index* groups, Matrix out);

}  // namespace gramfit
