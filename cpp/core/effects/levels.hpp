// What the routines for absorbed effects share. There are several sets of levels, and a table over
// them has a row for each level, set after set.
#pragma once

#include <stdexcept>

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

using Code = std::int32_t;

[[noreturn]] __attribute__((noinline)) inline void refuse_code() {
  throw std::invalid_argument("codes has an index out of range");
}

// Each index is checked as it is read, so another thread cannot move it out of range afterwards.
inline Index checked(Index code, Index size) {
  if (code < 0 || code >= size) refuse_code();
  return code;
}

// The row of a table over the levels that entry i of a set refers to.
inline Index level_of(const LevelSet& set, Index i) {
  return set.offset + checked(set.codes[i], set.size);
}

inline Index levels_in(const std::vector<LevelSet>& sets) {
  return sets.empty() ? 0 : sets.back().offset + sets.back().size;
}

// The width that the kernels pad a row to.
inline Index padded(const Kernels& kernels, Index cols) {
  return round_up(cols, cols <= 4 ? lesser(kernels.width, 4) : kernels.width);
}

// A weight for each cell, or with a step of 0 one for all.
struct CellWeights {
  const double* data;
  Index step = 1;

  double operator[](Index cell) const { return data[cell * step]; }
};

// A loop whose steps are independent, and touch about `numbers` numbers each.
template <class Visit>
void side_by_side(Team& team, Index count, Index numbers, Visit visit) {
  constexpr Index kBatch = 1 << 14;
  team.run(ceil_div(count, kBatch), cost_of(count * numbers), [&](Index batch, int) {
    for (Index i = batch * kBatch, end = lesser(i + kBatch, count); i < end; ++i) visit(i);
  });
}

inline void copy_rows(Team& team, Matrix from, Matrix to) {
  side_by_side(team, to.rows, to.cols, [=](Index i) {
    for (Index j = 0; j < to.cols; ++j) to[i][j] = from[i][j];
  });
}

// A loop that cannot be shared, in batches between which it can be interrupted.
template <class Visit>
void in_turn(Team& team, Index count, Visit visit) {
  constexpr Index kBatch = 1 << 14;
  for (Index first = 0; first < count; first += kBatch) {
    team.run(1, 0, [&](Index, int) {
      for (Index i = first, end = lesser(first + kBatch, count); i < end; ++i) visit(i);
    });
  }
}

}  // namespace gramfit
