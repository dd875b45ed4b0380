// The Cholesky factor of some rows and columns of a matrix, kept up as they come and go.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

// With A = gram + diag(ridge), holds the upper triangle U for which U'U is A on the members.
class UpdatedCholesky {
 public:
  UpdatedCholesky(Context context, Matrix gram, const double* ridge);

  Index size() const { return static_cast<Index>(members_.size()); }
  Index operator[](Index place) const { return members_[place]; }
  bool has(Index j) const { return held_[j]; }
  double diagonal(Index j) const { return gram_[j][j] + ridge_[j]; }

  // Replace v by the x that solves U'x = v, and U x = v.
  void forward(double* v) const;
  void backward(double* v) const;

  // Sets `column` to what U would gain with j, and returns the square of its pivot.
  double project(Index j, double* column) const;
  void append(Index j, const double* column, double square);
  // Appends the candidates whose squared pivots exceed `share` of their diagonal, and returns the
  // others.
  std::vector<Index> append_clear(std::vector<Index> candidates, double share);

  // The places must rise.
  void remove(const std::vector<Index>& places);
  void truncate(Index count);

 private:
  void reserve(Index count);
  void refactor(const std::vector<Index>& candidates, double share);
  void remove_block(const Index* places, Index count);

  Context context_;
  Matrix gram_;
  const double* ridge_;
  OwnedMatrix upper_, block_;
  std::vector<Index> members_;
  std::vector<bool> held_;
};

}  // namespace gramfit
