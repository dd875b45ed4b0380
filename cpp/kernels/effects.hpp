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
GRAMFIT_INLINE void subtract_exactly(Vec& value, Vec& error, Vec part) {
  const Vec difference = value - part, taken = difference - value;
  error += (value - (difference - taken)) - (part + taken);
  value = difference;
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

// The first rounds of `transpose`: from kLanes columns of kWidth rows to vectors of rows. Vector i
// has row i, and if that leaves room, row kLanes + i.
template <int kLanes>
GRAMFIT_INLINE void to_rows(Vec (&z)[kLanes]) {
  unrolled<kLanes / 4 + 1>([&](auto round) GRAMFIT_LAMBDA {
    constexpr int kRun = 1 << round.value;
    GRAMFIT_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & kRun) continue;
      const Vec a = z[i], b = z[i + kRun];
      z[i] = interleave<kRun, false>(a, b, Lanes{});
      z[i + kRun] = interleave<kRun, true>(a, b, Lanes{});
    }
  });
}

// Rows [top, top + kWidth) and kLanes columns from `left`. Rows after top + last repeat its levels.
template <int kLanes, bool kSteps>
GRAMFIT_INLINE void subtract_tile(const EffectsJob& job, Index top, Index last, Index left,
                                  Index fetching) {
  const Index lanes = lesser(job.cols - left, kLanes);
  const auto rows = [&](int i, auto of_row) GRAMFIT_LAMBDA {
    if constexpr (kLanes == kWidth) return of_row(lesser(i, last));
    return interleave<kWidth / 2, false>(of_row(lesser(i, last)), of_row(lesser(kLanes + i, last)),
                                         Lanes{});
  };
  Vec z[kLanes], error[kLanes] = {};
  GRAMFIT_UNROLL
  for (int j = 0; j < kLanes; ++j)
    z[j] = load(job.strip.data + (left + j) * job.strip.stride + top);
  to_rows(z);
  const Vec origin = rows(0, [&](Index) { return load_lanes<Vec>(job.origin + left, lanes); });
  GRAMFIT_UNROLL
  for (int i = 0; i < kLanes; ++i) subtract_exactly(z[i], error[i], origin);
  for (Index s = 0; kSteps && s < job.step_count; ++s) {
    const LevelSet set = job.steps[s].set;
    const double* effects = job.steps[s].effects + left;
    const std::int32_t* codes = set.codes + job.row + top;
    prefetch(codes, job.count * 4);  // those of the next strip
    if (top + kWidth <= fetching && set.size * job.cols > kCachedNumbers) {
      for (int j = kRowsAhead; j < kRowsAhead + kWidth; ++j) {
        prefetch(effects, codes[j] * job.cols * 8);
        prefetch(effects, (codes[j] * job.cols + lanes) * 8 - 1);
      }
    }
    const auto effect = [&](Index j) GRAMFIT_LAMBDA {
      return load_lanes<Vec>(effects + clamped(codes[j], set.size) * job.cols, lanes);
    };
    const auto value = [&](Index j) { return splat(set.values[job.row + top + j]); };
    GRAMFIT_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      Pair part{rows(i, effect), Vec{}};
      if (set.values) part = exact_product(part.hi, rows(i, value));
      subtract_exactly(z[i], error[i], part.hi);
      if (set.values) error[i] -= part.lo;
    }
  }
  GRAMFIT_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    Vec row = kSteps ? z[i % kLanes] + error[i % kLanes] : z[i % kLanes];  // the one rounding
    if (i >= kLanes) row = rotated<kLanes>(row, Lanes{});
    std::memcpy(job.z + (top + i) * job.stride + left, &row, kLanes * 8);
  }
}

template <int kLanes, bool kOne, bool kSteps>
void subtract_tiles(const EffectsJob& given, Index fetching, Lookahead ahead) {
  const EffectsJob job = given;  // a copy, which the stores below cannot touch
  const Index per_row = ceil_div(1 << 20, job.count), width = kOne ? kLanes : job.stride;
  for (Index top = 0; top < job.count; top += kWidth) {
    fetch_rows(ahead, top, per_row);
    for (Index left = 0, last = job.count - top - 1; left < width; left += kLanes) {
      last >= kWidth - 1 ? subtract_tile<kLanes, kSteps>(job, top, kWidth - 1, left, fetching)
                         : subtract_tile<kLanes, kSteps>(job, top, last, left, fetching);
    }
  }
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
  with_row_vector(job.stride, [&](auto type, auto one) {
    constexpr int kLanes = sizeof(type) / 8;
    job.step_count ? subtract_tiles<kLanes, one.value, true>(job, fetching, ahead)
                   : subtract_tiles<kLanes, one.value, false>(job, fetching, ahead);
  });
  return true;
}

template <class V, bool kOne, bool kCompensated>
void add_rows(const LevelSumsJob& given) {
  const LevelSumsJob job = given;
  constexpr Index kLanes = sizeof(V) / 8;
  const Index width = kOne ? kLanes : job.width;
  const Index fetching = fetching_rows(job.codes, job.count, job.known, job.size, job.sums_stride);
  const auto add = [&](Index i, Index level) GRAMFIT_LAMBDA {
    if (i < fetching) fetch_level(job.sums, job.codes[i + kRowsAhead], job.sums_stride, width);
    const double factor = job.factors[i];
    for (Index j = 0, at = level * job.sums_stride; j < width; j += kLanes, at += kLanes) {
      const V term = read<V>(job.rows + i * job.stride + j) * factor;
      const PairOf<V> sum = exact_sum(read<V>(job.sums + at), term);
      write(job.sums + at, sum.hi);
      if constexpr (kCompensated) write(job.errors + at, read<V>(job.errors + at) + sum.lo);
    }
  };
  // Short rows of one level would each wait for the sum before them. So distant rows take turns.
  const Index part = kOne ? job.count / kTurns : 0;
  for (Index i = 0; i < part; ++i) {
    Index levels[kTurns];
    GRAMFIT_UNROLL
    for (int t = 0; t < kTurns; ++t) levels[t] = clamped(job.codes[t * part + i], job.size);
    GRAMFIT_UNROLL
    for (int t = 0; t < kTurns; ++t) add(t * part + i, levels[t]);
  }
  for (Index i = kTurns * part; i < job.count; ++i) add(i, clamped(job.codes[i], job.size));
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
