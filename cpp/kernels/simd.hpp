// The vector type and register-tile sizes of the instruction set being compiled. This is the only
// file that names an intrinsic.
#pragma once

#include <cstring>
#include <utility>

#include "kernels/kernels.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define GRAMFIT_INLINE inline __attribute__((always_inline))
#define GRAMFIT_LAMBDA __attribute__((always_inline))
#define GRAMFIT_UNROLL _Pragma("GCC unroll 24")

namespace gramfit {
namespace {

// The build sets these two; they size every tile below.
constexpr int kWidth = GRAMFIT_WIDTH;
constexpr int kLogWidth = kWidth / 4 + 1;
constexpr bool kManyRegisters = GRAMFIT_REGISTERS >= 32;

constexpr int kStripVectors = 4;
constexpr int kStripStep = kStripVectors * kWidth;
constexpr int kStripTile = kManyRegisters ? 6 : 3;  // times 4 accumulators
constexpr int kPanelWidth = kWidth < 4 ? 4 : kWidth;
constexpr int kTilePanels = kWidth == 2 && !kManyRegisters ? 1 : 3;
constexpr Index kCacheLine = 64;

typedef double Vec __attribute__((vector_size(kWidth * 8)));
typedef float NarrowVec __attribute__((vector_size(kWidth * 4)));
typedef float SingleVec __attribute__((vector_size(kWidth * 8)));
typedef std::int64_t Bits __attribute__((vector_size(kWidth * 8)));
using Lanes = std::make_index_sequence<kWidth>;

template <class T>
GRAMFIT_INLINE T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

GRAMFIT_INLINE Vec load(const double* from) { return read<Vec>(from); }
GRAMFIT_INLINE void store(double* to, Vec value) { std::memcpy(to, &value, sizeof value); }
GRAMFIT_INLINE Vec splat(double value) { return value - Vec{}; }
GRAMFIT_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// An address that is only ever prefetched may lie outside its array, so it is not a pointer sum.
GRAMFIT_INLINE void prefetch(const void* base, Index bytes) {
  prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::intptr_t>(base) + bytes));
}

GRAMFIT_INLINE void prefetch_to_write(const void* base, Index bytes) {
  const auto address = reinterpret_cast<std::intptr_t>(base) + bytes;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1, 3);
}

template <class T>
GRAMFIT_INLINE Vec load_as(const char* from) {
  if constexpr (sizeof(T) == 8) {
    return read<Vec>(from);
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtps_pd(0xff, read<__m256>(from));
#elif defined(__AVX2__) && GRAMFIT_WIDTH == 4
    return _mm256_cvtps_pd(read<__m128>(from));
#else
    return __builtin_convertvector(read<NarrowVec>(from), Vec);
#endif
  }
}

// The first `count` lanes, then zeros. Touches no memory past them.
template <class T>
GRAMFIT_INLINE Vec load_first(const char* from, int count) {
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask8>((1u << count) - 1);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(mask, from);
  return _mm512_maskz_cvtps_pd(0xff, _mm256_maskz_loadu_ps(mask, from));
#elif defined(__AVX2__) && GRAMFIT_WIDTH == 4
  if constexpr (sizeof(T) == 8) {
    const __m256i mask =
        _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_set_epi64x(3, 2, 1, 0));
    return _mm256_maskload_pd(reinterpret_cast<const double*>(from), mask);
  }
  const __m128i mask = _mm_cmpgt_epi32(_mm_set1_epi32(count), _mm_set_epi32(3, 2, 1, 0));
  return _mm256_cvtps_pd(_mm_maskload_ps(reinterpret_cast<const float*>(from), mask));
#else
  Vec value{};
  GRAMFIT_UNROLL
  for (int lane = 0; lane < kWidth; ++lane) {
    if (lane < count) value[lane] = read<T>(from + lane * sizeof(T));
  }
  return value;
#endif
}

// a * b + c. Contraction is off everywhere, so this is the only source of fused operations.
#if defined(__AVX512F__)
constexpr bool kFused = true;
GRAMFIT_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_pd(a, b, c); }
GRAMFIT_INLINE SingleVec fma(SingleVec a, SingleVec b, SingleVec c) {
  return _mm512_fmadd_ps(a, b, c);
}
#elif defined(__AVX2__) && GRAMFIT_WIDTH == 4
constexpr bool kFused = true;
GRAMFIT_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_pd(a, b, c); }
GRAMFIT_INLINE SingleVec fma(SingleVec a, SingleVec b, SingleVec c) {
  return _mm256_fmadd_ps(a, b, c);
}
#elif defined(__aarch64__) && GRAMFIT_REGISTERS == 32 && GRAMFIT_WIDTH == 2
constexpr bool kFused = true;
GRAMFIT_INLINE Vec fma(Vec a, Vec b, Vec c) {
  return (Vec)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
}
GRAMFIT_INLINE SingleVec fma(SingleVec a, SingleVec b, SingleVec c) {
  return (SingleVec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
#else
constexpr bool kFused = false;
GRAMFIT_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
GRAMFIT_INLINE SingleVec fma(SingleVec a, SingleVec b, SingleVec c) { return a * b + c; }
#endif

GRAMFIT_INLINE double fma(double a, double b, double c) {
  return kFused ? __builtin_fma(a, b, c) : a * b + c;
}

// Keeps a loaded vector in a register, where the compiler would load it again for each use.
template <class V>
GRAMFIT_INLINE V held(V value) {
#if defined(__AVX512F__) || (defined(__AVX2__) && GRAMFIT_WIDTH == 4)
  asm("" : "+v"(value));
#endif
  return value;
}

// `value` where `gate` is not zero, else zero, even if `value` is NaN.
GRAMFIT_INLINE Vec gated(Vec value, Vec gate) { return (Vec)((Bits)value & (Bits)(gate != Vec{})); }

// Bit l is set if lane l is NaN.
GRAMFIT_INLINE std::uint32_t nan_lanes(Vec value) {
#if defined(__AVX512F__) && GRAMFIT_WIDTH == 8
  return _mm512_cmp_pd_mask(value, value, _CMP_UNORD_Q);
#elif defined(__AVX2__) && GRAMFIT_WIDTH == 4
  return _mm256_movemask_pd(_mm256_cmp_pd(value, value, _CMP_UNORD_Q));
#else
  const Bits lanes = (Bits)(value != value);
  return (lanes[0] & 1) | (lanes[1] & 2);
#endif
}

GRAMFIT_INLINE Vec magnitude(Vec value) { return (Vec)((Bits)value & ~(Bits)splat(-0.0)); }

GRAMFIT_INLINE Vec square_root(Vec value) {
  for (int lane = 0; lane < kWidth; ++lane) value[lane] = __builtin_sqrt(value[lane]);
  return value;
}

// The lanes of a count from 0, and those of b from kWidth.
template <std::size_t... From>
GRAMFIT_INLINE Vec shuffle(Vec a, Vec b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, From...);
#else
  return __builtin_shuffle(a, b, Bits{From...});
#endif
}

// Alternate runs of Run lanes from a and b: their even runs, or with Odd their odd ones.
template <int Run, bool Odd, std::size_t... Lane>
GRAMFIT_INLINE Vec interleave(Vec a, Vec b, std::index_sequence<Lane...>) {
  return shuffle<(Lane + (Lane & Run ? kWidth - Run : 0) + Odd * Run)...>(a, b);
}

// The even runs of a and the odd runs of b, each where it was.
template <int Run, std::size_t... Lane>
GRAMFIT_INLINE Vec alternate(Vec a, Vec b, std::index_sequence<Lane...>) {
  return shuffle<(Lane + (Lane & Run ? kWidth : 0))...>(a, b);
}

// Lane l takes the value of lane l + By, counted round the end.
template <int By, std::size_t... Lane>
GRAMFIT_INLINE Vec rotated(Vec value, std::index_sequence<Lane...>) {
  return shuffle<(Lane + By) % kWidth...>(value, value);
}

template <int Run = 1>
GRAMFIT_INLINE void transpose(Vec (&square)[kWidth]) {
  if constexpr (Run < kWidth) {
    GRAMFIT_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if (i & Run) continue;
      const Vec a = square[i], b = square[i + Run];
      square[i] = interleave<Run, false>(a, b, Lanes{});
      square[i + Run] = interleave<Run, true>(a, b, Lanes{});
    }
    transpose<Run * 2>(square);
  }
}

template <int Run>
GRAMFIT_INLINE Vec fold(Vec a, Vec b) {
  return interleave<Run, false>(a, b, Lanes{}) + interleave<Run, true>(a, b, Lanes{});
}

GRAMFIT_INLINE double sum(Vec value) {
  double total = value[0];
  for (int lane = 1; lane < kWidth; ++lane) total += value[lane];
  return total;
}

// out[i] += sum(four[i]).
GRAMFIT_INLINE void add_sums(const Vec (&four)[4], double* out) {
  const Vec front = fold<1>(four[0], four[1]), back = fold<1>(four[2], four[3]);
#if GRAMFIT_WIDTH == 2
  store(out, load(out) + front);
  store(out + 2, load(out + 2) + back);
#elif GRAMFIT_WIDTH == 4
  store(out, load(out) + fold<2>(front, back));
#else
  const Vec halves = fold<2>(front, back);
  const __m256d low = _mm512_maskz_extractf64x4_pd(0xf, halves, 0);
  const __m256d high = _mm512_maskz_extractf64x4_pd(0xf, halves, 1);
  _mm256_storeu_pd(out, _mm256_loadu_pd(out) + (low + high));
#endif
}

// Calls body(Count<n>) for a run-time n in [1, Most], so that edge tiles are unrolled too.
template <int N>
struct Count {
  static constexpr int value = N;
};
template <int Most, class Body>
GRAMFIT_INLINE void with_count(Index n, Body body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_count<Most - 1>(n, body);
  }
  body(Count<Most>{});
}

// Calls body(Count<i>) for each i below N.
template <int N, class Body>
GRAMFIT_INLINE void unrolled(Body body) {
  if constexpr (N > 1) unrolled<N - 1>(body);
  body(Count<N - 1>{});
}

}  // namespace
}  // namespace gramfit
