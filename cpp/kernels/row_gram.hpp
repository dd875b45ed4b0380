// The Gram matrix of a row-major table, read where it lies. Vectors run along a row, and their
// products with their own rotations give the wrapped diagonals of a block, so nothing is
// transposed. A row of up to two vectors needs no more. Longer rows are stored as panels on the
// way, for the blocks that lie further from the diagonal.
#pragma once

#include "kernels/panel_product.hpp"

namespace gramfit {
namespace {

constexpr int kHalf = kWidth / 2;
constexpr Index kGroupWidth = 2 * kWidth;

// Lane l of diagonals[s] is entry ((l + s) % kWidth, l) of a block. Adds its first `rows` rows.
GRAMFIT_INLINE void add_block(Vec (&diagonals)[kWidth], Index rows, double* out, Index stride) {
  unrolled<kLogWidth>([&](auto level) GRAMFIT_LAMBDA {
    constexpr int kRun = 1 << level.value;
    Vec moved[kWidth];
    GRAMFIT_UNROLL
    for (int r = 0; r < kWidth; ++r) {
      moved[r] = alternate<kRun>(diagonals[r], diagonals[(r + kWidth - kRun) % kWidth], Lanes{});
    }
    std::memcpy(diagonals, moved, sizeof moved);
  });
  GRAMFIT_UNROLL
  for (int r = 0; r < kWidth; ++r, out += stride) {
    if (r < rows) store(out, load(out) + diagonals[r]);
  }
}

// The columns from `first` that fill Vectors vectors, the last of them only in part unless Whole.
template <class T, int Vectors, bool Whole, bool Weighted>
__attribute__((noinline)) void sum_group(const RowGramJob& job, Index first, Stream stream) {
  const int tail = static_cast<int>(job.x.cols - first - (Vectors - 1) * kWidth);
  const auto load_part = [tail](auto type, const char* from, int v) GRAMFIT_LAMBDA {
    using U = decltype(type);
    from += v * kWidth * sizeof(U);
    return Whole || v < Vectors - 1 ? load_as<U>(from) : load_first<U>(from, tail);
  };
  Vec origin[Vectors], inner[Vectors][kHalf + 1] = {}, mixed[kWidth] = {};
  Vec targets[Vectors] = {}, sums[Vectors] = {};
  double* kept[Vectors];
  for (int v = 0; v < Vectors; ++v) {
    const Index column = first + v * kWidth;
    origin[v] = load_part(double{}, reinterpret_cast<const char*>(job.origin + first), v);
    kept[v] = job.panels.data + column / kPanelWidth * job.panels.stride + column % kPanelWidth;
  }
  const Index step = job.x.first.stride, count = job.panels.rows;
  // A sum that is kept in memory would stall every row. If the registers are too few for all of
  // them and the operands, the rotations get a sweep of their own.
  constexpr bool kTwoSweeps = Vectors == 2 && 2 * (kHalf + 3) + kWidth + 5 > GRAMFIT_REGISTERS;
  const bool keep = kTwoSweeps || job.x.cols > kGroupWidth;
  const auto multiply = [&](const Vec(&z)[Vectors], auto by) GRAMFIT_LAMBDA {
    constexpr int s = by.value;
    const Vec low = rotated<s>(z[0], Lanes{});
    inner[0][s] = fma(low, z[0], inner[0][s]);
    if constexpr (Vectors == 2) {
      if constexpr (0 < s && s < kHalf) mixed[kWidth - s] = fma(low, z[1], mixed[kWidth - s]);
      const Vec high = rotated<s>(z[1], Lanes{});
      inner[1][s] = fma(high, z[1], inner[1][s]);
      mixed[s] = fma(high, z[0], mixed[s]);
    }
  };
  const double *const root = job.root, *const target = job.target;
  const char* row = job.x.first.data + job.row * step + first * sizeof(T);
  if constexpr (kTwoSweeps) stream.step = ceil_div(stream.step, 2);
  for (Index i = 0; i < count; ++i, row += step) {
    stream.advance<Vectors * sizeof(T) * kWidth>();
    Vec z[Vectors];
    GRAMFIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      z[v] = load_part(T{}, row, v) - origin[v];
      if constexpr (Weighted) z[v] = gated(z[v] * root[i], splat(root[i]));
      sums[v] = Weighted ? fma(z[v], splat(root[i]), sums[v]) : sums[v] + z[v];
      targets[v] = fma(z[v], splat(target[i]), targets[v]);
    }
    if (keep) {
      GRAMFIT_UNROLL
      for (int v = 0; v < Vectors; ++v) store(kept[v] + i * kPanelWidth, z[v]);
    }
    unrolled<kTwoSweeps ? 1 : kHalf + 1>([&](auto by) GRAMFIT_LAMBDA { multiply(z, by); });
  }
  if constexpr (kTwoSweeps) {
    for (Index at = 0; at < count * kPanelWidth; at += kPanelWidth) {
      stream.advance<kCacheLine>();
      const Vec z[2] = {held(load(kept[0] + at)), held(load(kept[1] + at))};
      unrolled<kHalf>([&](auto by) GRAMFIT_LAMBDA { multiply(z, Count<by.value + 1>{}); });
    }
  }
  GRAMFIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Index at = first + v * kWidth;
    Vec block[kWidth];
    unrolled<kWidth>([&](auto by) GRAMFIT_LAMBDA {
      constexpr int s = by.value;
      if constexpr (s <= kHalf) {
        block[s] = inner[v][s];
      } else {
        block[s] = rotated<s>(inner[v][kWidth - s], Lanes{});
        if (v == 1) mixed[s] = rotated<s>(mixed[s], Lanes{});
      }
    });
    add_block(block, job.x.cols - at, job.out + at * job.stride + at, job.stride);
    if (v == 1) add_block(mixed, job.x.cols - at, job.out + at * job.stride + first, job.stride);
    store(job.target_sums + at, load(job.target_sums + at) + targets[v]);
    store(job.sums + at, load(job.sums + at) + sums[v]);
  }
}

template <class T, bool Weighted>
void sum_groups(const RowGramJob& job, Prefetcher& ahead) {
  for (Index first = 0; first < job.x.cols; first += kGroupWidth) {
    const Index left = job.x.cols - first;
    (left >= kGroupWidth ? sum_group<T, 2, true, Weighted>
     : left > kWidth     ? sum_group<T, 2, false, Weighted>
     : left == kWidth    ? sum_group<T, 1, true, Weighted>
                         : sum_group<T, 1, false, Weighted>)(job, first, ahead.next());
  }
}

// Calls visit(top, left, cols) for the register tiles that no group covers.
template <class Visit>
GRAMFIT_INLINE void each_far_tile(Index d, Visit visit) {
  for (Index left = 0; left < d; left += kTileWidth) {
    for (Index top = (left / kGroupWidth + 1) * kGroupWidth; top < d; top += kPanelWidth) {
      visit(top, left, lesser(top / kGroupWidth * kGroupWidth - left, kTileWidth));
    }
  }
}

// With z = (x - origin) * root, adds z' z to the lower triangle of `out`, z' target to
// `target_sums` and z' root to `sums`. Each of these needs room for whole vectors, and entries
// above the diagonal may change.
void row_gram(const RowGramJob& job, Lookahead lookahead) {
  const Panels z = job.panels;
  Index loops = ceil_div(z.cols, kGroupWidth);
  each_far_tile(z.cols, [&](Index, Index, Index) { ++loops; });
  Prefetcher ahead(lookahead, loops, z.rows);
  if (job.x.first.dtype == Dtype::f64) {
    (job.root ? sum_groups<double, true> : sum_groups<double, false>)(job, ahead);
  } else {
    (job.root ? sum_groups<float, true> : sum_groups<float, false>)(job, ahead);
  }
  each_far_tile(z.cols, [&](Index top, Index left, Index cols) {
    multiply_tile<double>(z, top, z, left, cols, 1, job.out, job.stride, ahead.next());
  });
}

}  // namespace
}  // namespace gramfit
