// The loops over rows for absorbed effects. A strip is held row by row, and vectors run across the
// columns of a row. A loop returns false if a code is out of range, unless its row has the weight
// zero.
#pragma once

#include "kernels/residual.hpp"

namespace gramfit {
namespace {

// Rows of up to four numbers are padded to four, which halves their tables under AVX-512.
typedef double ShortVec __attribute__((vector_size((kWidth < 4 ? kWidth : 4) * 8)));

// In a table of more than this many numbers, a level is fetched this many rows ahead.
constexpr Index kCachedNumbers = 1 << 15, kRowsAhead = 48;
constexpr int kTurns = 4;

// Whether each code is in range, or else its row has the factor 0.
GRAMFIT_INLINE bool are_valid(const std::int32_t* codes, Index count, Index size,
                              const double* factors) {
  std::uint32_t most = 0;
  for (Index i = 0; i < count; ++i) {
    const auto code = static_cast<std::uint32_t>(codes[i]);
    most = code > most ? code : most;
  }
  for (Index i = 0; most >= size && i < count; ++i) {
    if (static_cast<std::uint32_t>(codes[i]) >= size && factors[i] != 0) return false;
  }
  return true;
}

// Any level serves a row that is absent, or whose code another thread has moved since its check.
GRAMFIT_INLINE Index clamped(std::int32_t code, Index size) {
  return lesser(Index{static_cast<std::uint32_t>(code)}, size - 1);
}

// How many rows of a strip fetch a later row's level. None do if it is in cache, or if the strip
// starts and ends on levels so close that the rows are likely to be sorted.
GRAMFIT_INLINE Index fetching_rows(const std::int32_t* codes, Index count, Index known, Index size,
                                   Index stride) {
  const Index advance = Index{codes[count - 1]} - codes[0];
  if (size * stride <= kCachedNumbers || (0 <= advance && advance < count)) return 0;
  return known - kRowsAhead;
}

GRAMFIT_INLINE void fetch_level(const double* table, Index code, Index stride, Index width) {
  for (Index j = 0; j < width; j += kCacheLine / 8) prefetch(table, (code * stride + j) * 8);
}

// Calls body(V{}, Count<one>{}) with the vector for rows of this padded width, and whether a row is
// a single one.
template <class Body>
GRAMFIT_INLINE auto with_row_vector(Index width, Body body) {
  if (width * 8 == sizeof(ShortVec)) return body(ShortVec{}, Count<1>{});
  return width == kWidth ? body(Vec{}, Count<1>{}) : body(Vec{}, Count<0>{});
}

template <class V>
GRAMFIT_INLINE void write(double* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// Up to `count` numbers, then zeros.
template <class V>
GRAMFIT_INLINE V load_lanes(const double* from, Index count) {
  if (count * 8 >= Index{sizeof(V)}) return read<V>(from);
  const Vec lanes =
      load_first<double>(reinterpret_cast<const char*>(from), static_cast<int>(count));
  return read<V>(&lanes);
}

// Knuth's two-sum.
template <class V>
GRAMFIT_INLINE void subtract_exactly(V& value, V& error, V part) {
  const V difference = value - part, taken = difference - value;
  error += (value - (difference - taken)) - (part + taken);
  value = difference;
}

template <class V>
GRAMFIT_INLINE void subtract_product(V& value, V& error, V part, double factor) {
  const V product = part * factor;
  V rest;
  for (std::size_t lane = 0; lane < sizeof(V) / 8; ++lane) {
    rest[lane] = exact_product<double>(part[lane], factor).lo;
  }
  subtract_exactly(value, error, product);
  error -= rest;
}

// Fetches the share of the next strip that lies beside rows [top, top + kWidth) of this one. The
// spans advance in step, since a burst from one would stall. A row's share is per_row / 2^20.
GRAMFIT_INLINE void fetch_rows(Lookahead ahead, Index top, Index per_row) {
  for (const Span* span = ahead.spans; span != ahead.spans + ahead.count; ++span) {
    const Index step = span->bytes * per_row >> 20;
    for (Index at = top * step; at < (top + kWidth) * step; at += kCacheLine) {
      prefetch(span->data, at);
    }
  }
}

// The first half of a, then that of b.
template <std::size_t... Lane>
GRAMFIT_INLINE Vec joined(Vec a, Vec b, std::index_sequence<Lane...>) {
  return shuffle<(Lane + (Lane < kWidth / 2 ? 0 : kWidth / 2))...>(a, b);
}

// Alternate lanes of a and b: from their first halves, or with kLate their second.
template <bool kLate, std::size_t... Lane>
GRAMFIT_INLINE Vec zipped(Vec a, Vec b, std::index_sequence<Lane...>) {
  return shuffle<(Lane / 2 + Lane % 2 * kWidth + kLate * kWidth / 2)...>(a, b);
}

// From kCols columns of kWidth rows to the same numbers row by row. Each round is a perfect
// shuffle.
template <int kCols>
GRAMFIT_INLINE void to_rows(Vec (&z)[kCols]) {
  GRAMFIT_UNROLL
  for (int done = 1; done < kCols; done *= 2) {
    Vec next[kCols];
    GRAMFIT_UNROLL
    for (int j = 0; j < kCols / 2; ++j) {
      next[2 * j] = zipped<false>(z[j], z[j + kCols / 2], Lanes{});
      next[2 * j + 1] = zipped<true>(z[j], z[j + kCols / 2], Lanes{});
    }
    GRAMFIT_UNROLL
    for (int j = 0; j < kCols; ++j) z[j] = next[j];
  }
}

// `subtract_effects` in one loop, for sets with no values, and one or two rows to a vector.
template <int kStride, bool kSteps>
void subtract_narrow(const EffectsJob& given, Index fetching, Lookahead ahead) {
  const EffectsJob job = given;
  const Index per_row = ceil_div(1 << 20, job.count), count = kSteps ? job.step_count : 0;
  const auto rows = [cols = static_cast<int>(job.cols)](int i, auto address) GRAMFIT_LAMBDA {
    const auto row = [&](int j) GRAMFIT_LAMBDA {
      return load_first<double>(reinterpret_cast<const char*>(address(j)), cols);
    };
    return kStride == kWidth ? row(i) : joined(row(2 * i), row(2 * i + 1), Lanes{});
  };
  const Vec origin = rows(0, [&](int) { return job.origin; });
  const auto subtract = [&](Index top, Index last) GRAMFIT_LAMBDA {
    fetch_rows(ahead, top, per_row);
    Vec z[kStride], error[kStride] = {};
    GRAMFIT_UNROLL
    for (int j = 0; j < kStride; ++j) z[j] = load(job.strip.data + j * job.strip.stride + top);
    if constexpr (kStride == kWidth)
      transpose(z);
    else
      to_rows(z);
    GRAMFIT_UNROLL
    for (int i = 0; i < kStride; ++i) subtract_exactly(z[i], error[i], origin);
    for (Index s = 0; s < count; ++s) {
      const double* effects = job.steps[s].effects;
      const std::int32_t* codes = job.steps[s].set.codes + job.row + top;
      const Index size = job.steps[s].set.size;
      prefetch(codes, job.count * 4);  // those of the next strip
      if (top + kWidth <= fetching && size * job.cols > kCachedNumbers) {
        for (int j = kRowsAhead; j < kRowsAhead + kWidth; ++j) {
          prefetch(effects, codes[j] * job.cols * 8);
          prefetch(effects, (codes[j] + Index{1}) * job.cols * 8 - 1);
        }
      }
      const auto effect = [&](int j) GRAMFIT_LAMBDA {
        return effects + clamped(codes[lesser(j, last)], size) * job.cols;
      };
      GRAMFIT_UNROLL
      for (int i = 0; i < kStride; ++i) subtract_exactly(z[i], error[i], rows(i, effect));
    }
    GRAMFIT_UNROLL
    for (int i = 0; i < kStride; ++i) {
      store(job.z + top * kStride + i * kWidth, kSteps ? z[i] + error[i] : z[i]);
    }
  };
  Index top = 0;
  for (; top + kWidth <= job.count; top += kWidth) subtract(top, kWidth - 1);
  if (top < job.count) subtract(top, job.count - top - 1);
}

// Writes the strip less the origin to `z` row by row. Before effects, the origin is left in.
template <class V>
void transpose_rows(const EffectsJob& given) {
  const EffectsJob job = given;  // a copy, which the stores below cannot touch
  for (Index left = 0; left < job.stride; left += kWidth) {
    const V origin = job.step_count ? V{} : load_lanes<V>(job.origin + left, job.cols - left);
    for (Index top = 0; top < job.count; top += kWidth) {
      Vec square[kWidth] = {};
      GRAMFIT_UNROLL
      for (std::size_t j = 0; j < sizeof(V) / 8; ++j) {
        square[j] = load(job.strip.data + (left + j) * job.strip.stride + top);
      }
      transpose(square);
      GRAMFIT_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        write(job.z + (top + i) * job.stride + left, read<V>(&square[i]) - origin);
      }
    }
  }
}

// One vector of each row, less the origin and all the steps. With `kSteps` of 0, their number is
// known only at run time. Only then may they have values.
template <class V, int kSteps, bool kWhole>
void subtract_lanes(const EffectsJob& given, Index left, Index fetching, Stream upcoming) {
  const EffectsJob job = given;
  const Index count = kSteps ? kSteps : job.step_count;
  const Index lanes = kWhole ? sizeof(V) / 8 : lesser(job.cols - left, sizeof(V) / 8 - 1);
  EffectsStep copies[kSteps + 1];
  for (int s = 0; s < kSteps; ++s) copies[s] = job.steps[s];
  const EffectsStep* steps = kSteps ? copies : job.steps;
  const V origin = load_lanes<V>(job.origin + left, lanes);
  double* at = job.z + left;
  for (Index row = job.row; row < job.row + job.count; ++row, at += job.stride) {
    upcoming.advance();
    for (Index s = 0; row < job.row + fetching && s < count; ++s) {
      const Index later = (steps[s].set.codes[row + kRowsAhead] * job.cols + left) * 8;
      prefetch(steps[s].effects, later);
      prefetch(steps[s].effects, later + sizeof(V) - 8);
    }
    V z = read<V>(at), error{};
    subtract_exactly(z, error, origin);
    for (Index s = 0; s < count; ++s) {
      const LevelSet& set = steps[s].set;
      const Index level = clamped(set.codes[row], set.size);
      const V effect = load_lanes<V>(steps[s].effects + left + level * job.cols, lanes);
      !kSteps&& set.values ? subtract_product(z, error, effect, set.values[row])
                           : subtract_exactly(z, error, effect);
    }
    write(at, z + error);  // the one rounding
  }
}

template <class V, bool kWhole>
auto subtracter(const EffectsJob& job) {
  const bool two = job.step_count == 2 && !job.steps[1].set.values;
  return two ? subtract_lanes<V, 2, kWhole> : subtract_lanes<V, 0, kWhole>;
}

// Fills `z` with the strip less the origin, less each step's effect at each row's level, summed in
// double-double. A row of weight zero may get any values.
bool subtract_effects(const EffectsJob& job, Lookahead ahead) {
  Index fetching = 0;
  for (Index s = 0; s < job.step_count; ++s) {
    const LevelSet set = job.steps[s].set;
    if (!are_valid(set.codes + job.row, job.count, set.size, job.weights)) return false;
    if (!set.size) return true;
    if (fetching) continue;
    fetching = fetching_rows(set.codes + job.row, job.count, job.known, set.size, job.cols);
  }
  // Sets that have values come last.
  const bool plain = !job.step_count || !job.steps[job.step_count - 1].set.values;
  with_row_vector(job.stride, [&](auto type, auto one) {
    using V = decltype(type);
    constexpr Index kLanes = sizeof(V) / 8;
    if (one.value && plain) {
      return job.step_count ? subtract_narrow<kLanes, true>(job, fetching, ahead)
                            : subtract_narrow<kLanes, false>(job, fetching, ahead);
    }
    transpose_rows<V>(job);
    Prefetcher prefetcher(ahead, job.stride / kLanes, job.count);
    for (Index left = 0; job.step_count && left < job.stride; left += kLanes) {
      const auto subtract =
          left + kLanes <= job.cols ? subtracter<V, true>(job) : subtracter<V, false>(job);
      subtract(job, left, fetching, prefetcher.next());
    }
  });
  return true;
}

template <class V, bool kOne, bool kCompensated>
__attribute__((noinline)) void add_rows(const LevelSumsJob& given) {
  const LevelSumsJob job = given;
  constexpr Index kLanes = sizeof(V) / 8;
  const Index width = kOne ? kLanes : job.width;
  const Index fetching = fetching_rows(job.codes, job.count, job.known, job.size, job.sums_stride);
  const auto add = [&](Index i) GRAMFIT_LAMBDA {
    const double factor = job.factors[i];
    Index at = clamped(job.codes[i], job.size) * job.sums_stride;
    for (Index j = 0; j < width; j += kLanes, at += kLanes) {
      const V term = read<V>(job.rows + i * job.stride + j) * factor;
      const PairOf<V> sum = exact_sum(read<V>(job.sums + at), term);
      write(job.sums + at, sum.hi);
      if constexpr (kCompensated) write(job.errors + at, read<V>(job.errors + at) + sum.lo);
    }
  };
  // Short rows of one level would each wait for the sum before them. So distant rows take turns.
  const Index part = kOne && fetching <= 0 ? job.count / kTurns : 0;
  for (Index i = 0; i < part; ++i) {
    GRAMFIT_UNROLL
    for (int t = 0; t < kTurns; ++t) add(t * part + i);
  }
  for (Index i = kTurns * part; i < job.count; ++i) {
    if (i < fetching) fetch_level(job.sums, job.codes[i + kRowsAhead], job.sums_stride, width);
    add(i);
  }
}

// Adds each row times its factor to the sums of its level. A row whose factor is 0 must be finite.
bool add_by_level(const LevelSumsJob& job) {
  if (!are_valid(job.codes, job.count, job.size, job.factors)) return false;
  if (!job.size) return true;
  with_row_vector(job.width, [&](auto type, auto one) {
    using V = decltype(type);
    constexpr bool kOne = decltype(one)::value;
    job.errors ? add_rows<V, kOne, true>(job) : add_rows<V, kOne, false>(job);
  });
  return true;
}

}  // namespace
}  // namespace gramfit
