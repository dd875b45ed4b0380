// The loops over rows for absorbed effects. A strip is held row by row, and vectors run across the
// columns of a row. Each code is checked as it is read: a loop returns false at one that is out of
// range, unless its row has the weight zero.
#pragma once

#include "kernels/residual.hpp"

namespace gramfit {
namespace {

// Rows of up to four numbers are padded to four, which halves their tables under AVX-512.
typedef double ShortVec __attribute__((vector_size((kWidth < 4 ? kWidth : 4) * 8)));

// In a table of more than this many numbers, a level is fetched this many rows ahead.
constexpr Index kCachedNumbers = 1 << 15, kRowsAhead = 48;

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
  return width * 8 == sizeof(ShortVec) ? body(ShortVec{}, Count<1>{}) : body(Vec{}, Count<0>{});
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

// Writes the strip less the origin to `z` row by row, and what that rounds away to `errors`.
template <class V>
void transpose_rows(const EffectsJob& given) {
  const EffectsJob job = given;  // a copy, which the stores below cannot touch
  for (Index left = 0; left < job.stride; left += kWidth) {
    const V origin = load_lanes<V>(job.origin + left, job.cols - left);
    for (Index top = 0; top < job.count; top += kWidth) {
      Vec square[kWidth] = {};
      GRAMFIT_UNROLL
      for (std::size_t j = 0; j < sizeof(V) / 8; ++j) {
        square[j] = load(job.strip.data + (left + j) * job.strip.stride + top);
      }
      transpose(square);
      GRAMFIT_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const Index at = (top + i) * job.stride + left;
        V z = read<V>(&square[i]), error{};
        if (job.layer_count) {
          subtract_exactly(z, error, origin);
          write(job.errors + at, error);
        } else {
          z -= origin;
        }
        write(job.z + at, z);
      }
    }
  }
}

// The last set of the last layer adds the errors back, which is the one rounding.
template <class V, bool kOne, bool kSloped, bool kLast>
bool subtract_set(const EffectsJob& given, const LevelSet set, const double* layer,
                  Stream upcoming) {
  const EffectsJob job = given;
  constexpr Index kLanes = sizeof(V) / 8;
  const Index stride = kOne ? kLanes : job.stride;
  const std::int32_t* codes = set.codes + job.row;
  const Index fetching = fetching_rows(codes, job.count, job.known, set.size, job.cols);
  layer += set.offset * job.cols;
  for (Index i = 0; i < job.count; ++i) {
    upcoming.advance<kCacheLine>();
    if (i < fetching) {
      fetch_level(layer, codes[i + kRowsAhead], job.cols, stride);
      prefetch(layer, ((codes[i + kRowsAhead] + Index{1}) * job.cols - 1) * 8);
    }
    const Index code = static_cast<std::uint32_t>(codes[i]);
    if (code >= set.size) {
      if (job.weights[i] != 0) return false;
      continue;
    }
    for (Index j = 0, at = i * stride; j < stride; j += kLanes, at += kLanes) {
      const V effect = load_lanes<V>(layer + code * job.cols + j, job.cols - j);
      V z = read<V>(job.z + at), error = read<V>(job.errors + at);
      if constexpr (kSloped) {
        subtract_product(z, error, effect, set.values[job.row + i]);
      } else {
        subtract_exactly(z, error, effect);
      }
      write(job.z + at, kLast ? z + error : z);
      if constexpr (!kLast) write(job.errors + at, error);
    }
  }
  return true;
}

// Fills `z` with the strip less the origin, less each layer at each row's levels, summed in
// double-double. A row of weight zero may get any values.
bool subtract_effects(const EffectsJob& job, Lookahead ahead) {
  return with_row_vector(job.stride, [&](auto type, auto one) {
    using V = decltype(type);
    constexpr bool kOne = decltype(one)::value;
    transpose_rows<V>(job);
    const Index steps = job.layer_count * job.set_count;
    Prefetcher prefetcher(ahead, steps, job.count);
    for (Index step = 0; step < steps; ++step) {
      const LevelSet set = job.sets[step % job.set_count];
      const bool last = step == steps - 1;
      const auto subtract =
          set.values ? last ? subtract_set<V, kOne, true, true> : subtract_set<V, kOne, true, false>
          : last     ? subtract_set<V, kOne, false, true>
                     : subtract_set<V, kOne, false, false>;
      if (!subtract(job, set, job.layers[step / job.set_count], prefetcher.next())) return false;
    }
    return true;
  });
}

template <class V, bool kOne, bool kCompensated>
bool add_rows(const LevelSumsJob& given) {
  const LevelSumsJob job = given;
  constexpr Index kLanes = sizeof(V) / 8;
  const Index width = kOne ? kLanes : job.width;
  const Index fetching = fetching_rows(job.codes, job.count, job.known, job.size, job.sums_stride);
  for (Index i = 0; i < job.count; ++i) {
    if (i < fetching) fetch_level(job.sums, job.codes[i + kRowsAhead], job.sums_stride, width);
    const Index code = static_cast<std::uint32_t>(job.codes[i]);
    const double factor = job.factors[i];
    if (code >= job.size) {
      if (factor != 0) return false;
      continue;
    }
    for (Index j = 0, at = code * job.sums_stride; j < width; j += kLanes, at += kLanes) {
      const V term = read<V>(job.rows + i * job.stride + j) * factor;
      const PairOf<V> sum = exact_sum(read<V>(job.sums + at), term);
      write(job.sums + at, sum.hi);
      if constexpr (kCompensated) write(job.errors + at, read<V>(job.errors + at) + sum.lo);
    }
  }
  return true;
}

// Adds each row times its factor to the sums of its level. A row whose factor is 0 must be finite.
bool add_by_level(const LevelSumsJob& job) {
  return with_row_vector(job.width, [&](auto type, auto one) {
    using V = decltype(type);
    constexpr bool kOne = decltype(one)::value;
    return job.errors ? add_rows<V, kOne, true>(job) : add_rows<V, kOne, false>(job);
  });
}

}  // namespace
}  // namespace gramfit
