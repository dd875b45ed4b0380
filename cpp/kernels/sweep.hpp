// The loop over cells that eliminates the first absorbed set. Vectors run across the columns of a
// level. Each code is checked as it is read, and the loop returns false at one that is out of
// range.
#pragma once

#include "kernels/effects.hpp"

namespace gramfit {
namespace {

// How many cells ahead a level's numbers are fetched.
constexpr Index kLevelsAhead = 16;

// Calls visit(level, value) for a cell. With `kSets` of 0, their number is known only at run time.
template <int kSets, bool kSloped, class Visit>
GRAMFIT_INLINE bool each_level(const LevelSet* sets, Index count, Index cell, Visit visit) {
  for (Index j = 0; j < (kSets ? kSets : count); ++j) {
    const Index code = static_cast<std::uint32_t>(sets[j].codes[cell]);
    if (code >= sets[j].size) return false;
    visit(sets[j].offset + code, kSloped && sets[j].values ? sets[j].values[cell] : 1.0);
  }
  return true;
}

// kSlopes is the number of columns in the stars' basis, or -1 for any, and slopes in other sets.
template <class V, int kVectors, int kSets, int kSlopes>
bool sweep_lanes(const SweepJob& given, Index left) {
  constexpr int kLanes = sizeof(V) / 8;
  constexpr bool kSloped = kSlopes < 0;
  const SweepJob job = given;
  const LevelSet pair[] = {job.sets[0], job.sets[job.set_count - 1]};
  const LevelSet* sets = kSets ? pair : job.sets;
  const Index cols = job.cols, stride = round_up(cols, kLanes), last = job.starts[job.count];
  const Index slopes = kSloped ? job.slopes : kSlopes;
  bool valid = true;
  const auto levels = [&](Index cell, auto visit) GRAMFIT_LAMBDA {
    valid &= each_level<kSets, kSloped>(sets, job.set_count, cell, visit);
  };
  const auto add_values = [&](Index cell, V(&t)[kVectors]) GRAMFIT_LAMBDA {
    levels(cell, [&](Index level, double value) GRAMFIT_LAMBDA {
      for (int v = 0; v < kVectors; ++v)
        t[v] += read<V>(job.values + level * stride + left + v * kLanes) * value;
    });
  };
  for (Index star = 0; star < job.count && valid; ++star) {
    const Index from = job.starts[star], to = job.starts[star + 1];
    if (!job.sums && to - from < 2) continue;
    V u[1 + (kSloped ? kMostSlopes : kSlopes)][kVectors];
    for (Index term = 0; term <= slopes; ++term) {
      for (int v = 0; v < kVectors; ++v) {
        const Index j = left + v * kLanes, at = term * job.term_stride + star * cols + j;
        u[term][v] = job.sums ? load_lanes<V>(job.sums + at, cols - j) : V{};
      }
    }
    double total = job.weight_step ? 0 : job.weights[0] * static_cast<double>(to - from);
    for (Index cell = from; job.weight_step && cell < to; ++cell) total += job.weights[cell];
    for (Index cell = from; job.values && cell < to; ++cell) {
      if (job.fetches && cell + kLevelsAhead < last) {
        levels(cell + kLevelsAhead, [&](Index at, double) GRAMFIT_LAMBDA {
          __builtin_prefetch(job.values + at * stride + left);
          if (job.out) __builtin_prefetch(job.out + at * stride + left);
        });
      }
      V t[kVectors] = {};
      add_values(cell, t);
      const double weight = job.weights[cell * job.weight_step];
      for (Index term = 0; term <= slopes; ++term) {
        const double factor = term ? -weight * job.basis[term - 1][cell] : -weight;
        for (int v = 0; v < kVectors; ++v) u[term][v] += t[v] * factor;
      }
    }
    for (int v = 0; v < kVectors; ++v) u[0][v] *= 1 / total;
    for (Index term = 0; job.solved && term <= slopes; ++term) {
      double* own = job.solved + term * job.term_stride + star * cols + left;
      double solved[kVectors * kLanes];
      for (int v = 0; v < kVectors; ++v) write(solved + v * kLanes, u[term][v]);
      for (int j = 0; j < kVectors * kLanes; ++j) {
        if (left + j < cols) own[j] = solved[j];
      }
    }
    for (Index cell = from; job.out && cell < to; ++cell) {
      V t[kVectors];
      for (int v = 0; v < kVectors; ++v) t[v] = u[0][v];
      for (Index term = 1; term <= slopes; ++term) {
        const double factor = job.basis[term - 1][cell];
        for (int v = 0; v < kVectors; ++v) t[v] += u[term][v] * factor;
      }
      if (job.values) add_values(cell, t);
      const double weight = job.weights[cell * job.weight_step];
      levels(cell, [&](Index level, double value) GRAMFIT_LAMBDA {
        double* sum = job.out + level * stride + left;
        for (int v = 0; v < kVectors; ++v)
          write(sum + v * kLanes, read<V>(sum + v * kLanes) + t[v] * (weight * value));
      });
    }
  }
  return valid;
}

template <class V, int kVectors>
bool sweep_vectors(const SweepJob& job, Index left) {
  bool plain = true;
  for (Index j = 0; j < job.set_count; ++j) plain &= !job.sets[j].values;
  if (plain && job.slopes == 1 && job.set_count == 1)
    return sweep_lanes<V, kVectors, 1, 1>(job, left);
  if (!plain || job.slopes) return sweep_lanes<V, kVectors, 0, -1>(job, left);
  if (job.set_count == 1) return sweep_lanes<V, kVectors, 1, 0>(job, left);
  if (job.set_count == 2) return sweep_lanes<V, kVectors, 2, 0>(job, left);
  return sweep_lanes<V, kVectors, 0, 0>(job, left);
}

// `sweep` of core/effects/schur.hpp for a run of stars. It adds to `out`.
bool sweep_stars(const SweepJob& job) {
  if (job.cols * 8 <= Index{sizeof(ShortVec)}) return sweep_vectors<ShortVec, 1>(job, 0);
  constexpr int kMost = kWidth == 2 ? 4 : 3;
  bool valid = true;
  for (Index left = 0; left < job.cols; left += kMost * kWidth) {
    with_count<kMost>(ceil_div(job.cols - left, kWidth), [&](auto vectors) {
      valid &= sweep_vectors<Vec, decltype(vectors)::value>(job, left);
    });
  }
  return valid;
}

}  // namespace
}  // namespace gramfit
