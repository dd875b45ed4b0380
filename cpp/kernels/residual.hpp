// Residuals and their products with the columns, in double-double arithmetic: each number is an
// unevaluated sum hi + lo that carries about 106 bits.
#pragma once

#include "kernels/prefetcher.hpp"

namespace gramfit {
namespace {

// Of vectors, or of single numbers.
template <class T>
struct PairOf {
  T hi;
  T lo;
};
using Pair = PairOf<Vec>;

template <class T>
GRAMFIT_INLINE PairOf<T> exact_sum(T a, T b) {
  const T hi = a + b, from_b = hi - a;
  return {hi, (a - (hi - from_b)) + (b - from_b)};
}

template <class T>
GRAMFIT_INLINE PairOf<T> halves(T a) {
  const T scaled = a * 134217729.0;  // 2^27 + 1
  const T hi = scaled - (scaled - a);
  return {hi, a - hi};
}

template <class T>
GRAMFIT_INLINE PairOf<T> exact_product(T a, T b) {
  const T hi = a * b;
  if constexpr (kFused) return {hi, fma(a, b, -hi)};
  const PairOf<T> x = halves(a), y = halves(b);
  return {hi, ((x.hi * y.hi - hi) + x.hi * y.lo + x.lo * y.hi) + x.lo * y.lo};
}

GRAMFIT_INLINE Pair times(Pair a, Pair b) {
  const Pair product = exact_product(a.hi, b.hi);
  return {product.hi, fma(a.hi, b.lo, fma(a.lo, b.hi, product.lo))};
}

GRAMFIT_INLINE PairOf<double> times(PairOf<double> a, double b) {
  const PairOf<double> product = exact_product(a.hi, b);
  return {product.hi, fma(a.lo, b, product.lo)};
}

template <class T>
GRAMFIT_INLINE void add_to(PairOf<T>& total, PairOf<T> term) {
  const PairOf<T> next = exact_sum(total.hi, term.hi);
  total = {next.hi, total.lo + (next.lo + term.lo)};
}

GRAMFIT_INLINE void add_to(double* slot, Pair term) {
  Pair total{load(slot), load(slot + kWidth)};
  add_to(total, term);
  total = exact_sum(total.hi, total.lo);
  store(slot, total.hi);
  store(slot + kWidth, total.lo);
}

// hi + lo = hi - origin, exactly.
void centre_exactly(Strip hi, Strip lo, const double* origin) {
  for (Index j = 0; j < hi.cols; ++j) {
    const Vec shift = splat(-origin[j]);
    for (Index at = j * hi.stride, end = at + hi.rows; at < end; at += kWidth) {
      const Pair centred = exact_sum(load(hi.data + at), shift);
      store(hi.data + at, centred.hi);
      store(lo.data + at, centred.lo);
    }
  }
}

// With z = hi + lo and r = target - z * coef - constant, writes r to `residual` and adds to
// `totals`: the sums of w r z[j] for each feature, of w r, and of w r r. Each total is a vector of
// high parts, then a vector of low parts. `weights` is zero on padding. `residual` has three
// columns with the strips' stride: r, then the high and low parts of w r.
void exact_residual(Strip hi, Strip lo, Index features, const double* weights, ExactModel model,
                    double* residual, double* totals, Lookahead lookahead) {
  const auto entry = [&](Index j, Index i) {
    return Pair{load(hi.data + j * hi.stride + i), load(lo.data + j * hi.stride + i)};
  };
  double* const weighted[2] = {residual + hi.stride, residual + 2 * hi.stride};
  Pair plain{}, squares{};
  for (Index i = 0; i < hi.rows; i += 2 * kWidth) {
    Pair r[2];
    GRAMFIT_UNROLL
    for (int v = 0; v < 2; ++v) {
      r[v] = {splat(-model.constant_hi), splat(-model.constant_lo)};
      if (model.target >= 0) add_to(r[v], entry(model.target, i + v * kWidth));
    }
    for (Index j = 0; j < features; ++j) {
      const Pair coef{splat(-model.coef_hi[j]), splat(-model.coef_lo[j])};
      GRAMFIT_UNROLL
      for (int v = 0; v < 2; ++v) add_to(r[v], times(entry(j, i + v * kWidth), coef));
    }
    GRAMFIT_UNROLL
    for (int v = 0; v < 2; ++v) {
      const Index at = i + v * kWidth;
      const Pair value = exact_sum(r[v].hi, r[v].lo);
      const Pair scaled = times(value, {load(weights + at), Vec{}});
      store(residual + at, value.hi);
      store(weighted[0] + at, scaled.hi);
      store(weighted[1] + at, scaled.lo);
      add_to(plain, scaled);
      squares.hi = fma(scaled.hi, value.hi, squares.hi);
    }
  }
  Prefetcher ahead(lookahead, features, hi.rows / kWidth);
  for (Index j = 0; j < features; ++j) {
    Stream stream = ahead.next();
    Pair total{};
    for (Index i = 0; i < hi.rows; i += kWidth) {
      stream.advance();
      add_to(total, times(entry(j, i), {load(weighted[0] + i), load(weighted[1] + i)}));
    }
    add_to(totals + j * 2 * kWidth, total);
  }
  add_to(totals + features * 2 * kWidth, plain);
  add_to(totals + (features + 1) * 2 * kWidth, squares);
}

struct Factors {
  Vec a;
  Vec b;
};

// For each n below N, calls add_up(n, the sum of a * b over factors(n, k) for k below `count`).
// A sum starts from four times the total size of its terms. So it never halves or doubles, each
// change in it is exact, and what a term loses takes two operations to find, not eight.
template <int N, class Term, class AddUp>
GRAMFIT_INLINE void offset_dots(Index count, Prefetcher& ahead, Term factors, AddUp add_up) {
  Vec start[N] = {}, hi[N], lo[N] = {};
  Stream stream = ahead.next();
  for (Index k = 0; k < count; ++k) {
    stream.advance();
    GRAMFIT_UNROLL
    for (int n = 0; n < N; ++n) {
      const auto [a, b] = factors(n, k);
      start[n] = fma(magnitude(a), magnitude(b), start[n]);
    }
  }
  GRAMFIT_UNROLL
  for (int n = 0; n < N; ++n) hi[n] = start[n] *= 4;
  stream = ahead.next();
  for (Index k = 0; k < count; ++k) {
    stream.advance();
    GRAMFIT_UNROLL
    for (int n = 0; n < N; ++n) {
      const auto [a, b] = factors(n, k);
      const Vec next = fma(a, b, hi[n]), lost = fma(a, b, hi[n] - next);
      lo[n] += kFused ? lost : lost + exact_product(a, b).lo;
      hi[n] = next;
    }
  }
  GRAMFIT_UNROLL
  for (int n = 0; n < N; ++n) add_up(n, Pair{hi[n] - start[n], lo[n]});
}

// As `exact_residual`, for half of its work, from a strip `x` whose features are not centred.
// So the caller puts their origin into the constant, and takes it off the sums of w r x[j]. The
// coefficients have no low parts, and r and w r are rounded to float64: they are the two columns of
// `residual`.
void compensated_residual(Strip x, const double* origin, Index features, const double* weights,
                          ExactModel model, double* residual, double* totals, Lookahead lookahead) {
  constexpr int kColumns = 4;
  const Index vectors = x.rows / kWidth;
  const auto entry = [x](Index j, Index i)
                         GRAMFIT_LAMBDA { return held(load(x.data + j * x.stride + i)); };
  double* const weighted = residual + x.stride;
  // Each half of the work fetches half of the next strip.
  Prefetcher ahead(lookahead, 4 * (x.rows / kStripStep), features);
  Pair plain{}, squares{};
  for (Index i = 0; i < x.rows; i += kStripStep) {
    const auto factors = [&](int v, Index j) GRAMFIT_LAMBDA {
      return Factors{entry(j, i + v * kWidth), splat(model.coef_hi[j])};
    };
    offset_dots<kStripVectors>(features, ahead, factors, [&](int v, Pair fitted) GRAMFIT_LAMBDA {
      const Index at = i + v * kWidth;
      add_to(fitted, {splat(model.constant_hi), splat(model.constant_lo)});
      Pair target{};
      if (model.target >= 0) {
        target = exact_sum(entry(model.target, at), splat(-origin[model.target]));
      }
      const Vec r = (target.hi - fitted.hi) + (target.lo - fitted.lo);
      const Vec scaled = r * load(weights + at);
      store(residual + at, r);
      store(weighted + at, scaled);
      add_to(plain, Pair{scaled, Vec{}});
      squares.hi = fma(scaled, r, squares.hi);
    });
  }
  ahead.replan(2 * ceil_div(features, kColumns), vectors);
  for (Index j = 0; j < features; j += kColumns) {
    const auto factors = [&](int c, Index k) GRAMFIT_LAMBDA {
      return Factors{entry(j + c, k * kWidth), load(weighted + k * kWidth)};
    };
    const auto add_up = [&](int c, Pair total)
                            GRAMFIT_LAMBDA { add_to(totals + (j + c) * 2 * kWidth, total); };
    with_count<kColumns>(features - j, [&](auto count) GRAMFIT_LAMBDA {
      offset_dots<count.value>(vectors, ahead, factors, add_up);
    });
  }
  add_to(totals + features * 2 * kWidth, plain);
  add_to(totals + (features + 1) * 2 * kWidth, squares);
}

// hi[i] + lo[i] = row i . coef, whose high and low parts alternate.
void exact_entry_dots(const EntryRows rows, const double* coef, double* hi, double* lo) {
  for (Index i = 0; i < rows.count; ++i) {
    PairOf<double> total{};
    for (Index at = rows.starts[i], end = rows.ends[i]; at < end; ++at) {
      const double* pair = coef + 2 * Index{rows.entries[at].column};
      add_to(total, times({pair[0], pair[1]}, rows.entries[at].value));
    }
    hi[i] = total.hi;
    lo[i] = total.lo;
  }
}

// Adds each row, times hi[i] + lo[i], to `sums`, whose high and low parts alternate.
void exact_entry_sums(const EntryRows rows, const double* hi, const double* lo, double* sums) {
  for (Index i = 0; i < rows.count; ++i) {
    const PairOf<double> factor{hi[i], lo[i]};
    for (Index at = rows.starts[i], end = rows.ends[i]; at < end; ++at) {
      double* pair = sums + 2 * Index{rows.entries[at].column};
      PairOf<double> total{pair[0], pair[1]};
      add_to(total, times(factor, rows.entries[at].value));
      pair[0] = total.hi;
      pair[1] = total.lo;
    }
  }
}

}  // namespace
}  // namespace gramfit
