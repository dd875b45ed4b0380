// The numbers of `lanes.hpp`, with the same operators: Vec, Pair for double-double, and Triple for
// triple-double. A sum is off by a rounding of its terms, not of its result.
#pragma once

#include "kernels/residual.hpp"

namespace gramfit {
namespace {

struct Triple {
  Vec hi;
  Vec mid;
  Vec lo;
};

template <class Real>
constexpr bool kExtended = sizeof(Real) > sizeof(Vec);

template <class Real>
GRAMFIT_INLINE Real widen(Vec a) {
  if constexpr (kExtended<Real>) {
    Real wide{};
    wide.hi = a;
    return wide;
  } else {
    return a;
  }
}

// With SSE2 alone, GCC 12 crashes on some mixes of masks that it knows to come from comparisons.
GRAMFIT_INLINE Bits opaque(Bits mask) {
#if defined(__SSE2__) && GRAMFIT_WIDTH == 2
  asm("" : "+x"(mask));
#endif
  return mask;
}
GRAMFIT_INLINE Bits above(Vec a, Vec b) { return opaque((Bits)(a > b)); }
GRAMFIT_INLINE Bits nonzero(Vec a) { return opaque((Bits)(a != Vec{})); }
GRAMFIT_INLINE bool any(Bits mask) { return nan_lanes((Vec)mask) != 0; }

GRAMFIT_INLINE Vec high(Vec a) { return a; }
GRAMFIT_INLINE Vec with_high(Vec, Vec hi) { return hi; }
GRAMFIT_INLINE Vec pick(Bits mask, Vec a, Vec b = Vec{}) {
  return (Vec)(((Bits)a & mask) | ((Bits)b & ~mask));
}
// 1 / a where `mask` is set, else 0.
GRAMFIT_INLINE Vec reciprocal(Vec a, Bits mask) { return pick(mask, 1 / a); }
GRAMFIT_INLINE Vec larger(Vec a, Vec b) { return pick(above(b, a), b, a); }

// Exact if a is a multiple of b's last place, and else off by a rounding of b.
GRAMFIT_INLINE Pair quick_sum(Vec a, Vec b) {
  const Vec hi = a + b;
  return {hi, b - (hi - a)};
}

GRAMFIT_INLINE Vec high(Pair a) { return a.hi; }
GRAMFIT_INLINE Pair with_high(Pair a, Vec hi) { return exact_sum(hi, a.lo); }
GRAMFIT_INLINE Pair pick(Bits mask, Pair a, Pair b = Pair{}) {
  return {pick(mask, a.hi, b.hi), pick(mask, a.lo, b.lo)};
}
GRAMFIT_INLINE Pair operator+(Pair a, Pair b) {
  const Pair sum = exact_sum(a.hi, b.hi);
  return quick_sum(sum.hi, sum.lo + (a.lo + b.lo));
}
GRAMFIT_INLINE Pair operator-(Pair a) { return {-a.hi, -a.lo}; }
GRAMFIT_INLINE Pair operator-(Pair a, Pair b) { return a + -b; }
GRAMFIT_INLINE Pair operator*(Pair a, Pair b) { return times(a, b); }
GRAMFIT_INLINE Pair fma(Pair a, Pair b, Pair c) { return a * b + c; }
GRAMFIT_INLINE Pair reciprocal(Pair a, Bits mask) {
  const Vec first = 1 / a.hi;
  return pick(mask, Pair{first, high(widen<Pair>(splat(1)) - a * widen<Pair>(first)) * first});
}

// The same sum, led by its rounded value even if the first two parts cancel.
GRAMFIT_INLINE Triple normalised(Triple a) {
  const Pair top = quick_sum(a.hi, a.mid), rest = quick_sum(top.lo, a.lo);
  const Pair lead = quick_sum(top.hi, rest.hi);
  return {lead.hi, lead.lo, rest.lo};
}
GRAMFIT_INLINE Triple plus(Triple a, Triple b) {
  const Pair top = exact_sum(a.hi, b.hi), next = exact_sum(a.mid, b.mid);
  const Pair mid = exact_sum(top.lo, next.hi);
  return normalised({top.hi, mid.hi, (mid.lo + next.lo) + (a.lo + b.lo)});
}
GRAMFIT_INLINE Triple times(Triple a, Triple b) {
  const Pair top = exact_product(a.hi, b.hi);
  const Pair left = exact_product(a.hi, b.mid), right = exact_product(a.mid, b.hi);
  const Pair next = exact_sum(left.hi, right.hi), mid = exact_sum(top.lo, next.hi);
  const Vec lo = fma(a.hi, b.lo, fma(a.mid, b.mid, fma(a.lo, b.hi, left.lo + right.lo)));
  return {top.hi, mid.hi, (mid.lo + next.lo) + lo};
}

GRAMFIT_INLINE Vec high(Triple a) { return a.hi; }
GRAMFIT_INLINE Triple with_high(Triple a, Vec hi) {
  const Pair top = exact_sum(hi, a.mid);
  return normalised({top.hi, top.lo, a.lo});
}
GRAMFIT_INLINE Triple pick(Bits mask, Triple a, Triple b = Triple{}) {
  return {pick(mask, a.hi, b.hi), pick(mask, a.mid, b.mid), pick(mask, a.lo, b.lo)};
}
// These are long, so the compiler chooses where to inline them.
inline Triple operator+(const Triple& a, const Triple& b) { return plus(a, b); }
inline Triple operator*(const Triple& a, const Triple& b) { return normalised(times(a, b)); }
inline Triple fma(const Triple& a, const Triple& b, const Triple& c) {
  return plus(times(a, b), c);
}
GRAMFIT_INLINE Triple operator-(Triple a) { return {-a.hi, -a.mid, -a.lo}; }
GRAMFIT_INLINE Triple operator-(Triple a, Triple b) { return a + -b; }
GRAMFIT_INLINE Triple reciprocal(Triple a, Bits mask) {
  const Pair near = reciprocal(Pair{a.hi, a.mid}, mask);
  const Triple first{near.hi, near.lo, Vec{}};
  const Vec rest = high(fma(-a, first, widen<Triple>(splat(1))));
  return pick(mask, normalised({near.hi, near.lo, rest * near.hi}));
}

}  // namespace
}  // namespace gramfit
