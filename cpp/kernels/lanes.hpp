// Many small regressions side by side, one to a vector lane, in any `Real` of lane_reals.hpp.
// backends/many.py lays out a state and a result, and "Many fits" in docs/derivations.md derives
// the bounds.
#pragma once

#include <type_traits>

#include "kernels/lane_reals.hpp"
#include "kernels/pack.hpp"

namespace gramfit {
namespace {

// Added to the squares of a column that varies, so that underflow cannot pass for a constant.
constexpr double kTrace = 1e-300;
constexpr double kUnitRoundoff = 0x1p-53;
// A constant column fits a constant y, and the other coefficients are 0. They are judged against
// this share of y, which keeps their error below its rounding.
constexpr double kFlatShare = 1e-7;
// Relative rounding up to float32's may add up along a row. See moments/rounding.py.
constexpr double kAccumulating = 0x1p-23;
// Whatever the rounding, a dependence that misses the origin by the root of this share misses it.
constexpr double kMostSlack = 1e-4;
// Rounding that moves ridge's scaled coefficients by less than this share of y is left in them.
constexpr double kNegligible = 1e-4;

// The moments of the rows of two states, written to `to`, which may be `first`. With Row, `second`
// is one row and then its weight, as Vec. The mean moves from that of the heavier side, so nothing
// cancels. `scratch` holds a Real for each column.
template <class Real, bool Row>
GRAMFIT_INLINE void merge_states(LaneShape shape, const double* first, const double* second,
                                 double* to, double* scratch) {
  const Index d = shape.features, p = shape.cols;
  const auto *a = reinterpret_cast<const Real*>(first), *b = reinterpret_cast<const Real*>(second);
  const auto* row = reinterpret_cast<const Vec*>(second);
  auto *out = reinterpret_cast<Real*>(to), *gap = reinterpret_cast<Real*>(scratch);
  const Real weight = a[1], other = Row ? widen<Real>(row[p]) : b[1], total = weight + other;
  const Bits swap = above(high(other), high(weight)), present = nonzero(high(other));
  const Real share = pick(swap, weight, other) * reciprocal(total, nonzero(high(total)));
  const Real between = pick(swap, other, weight) * share, step = pick(swap, -share, share);
  const Vec trace = pick(nonzero(high(weight)) & present, splat(kTrace));
  out[0] = widen<Real>(high(a[0]) + (Row ? pick(present, splat(1)) : high(b[0])));
  out[1] = total;
  Index at = 2 + 2 * p;
  const auto column = [&](Index i, Index earlier) GRAMFIT_LAMBDA {
    const Vec mine = high(a[2 + i]), theirs = Row ? pick(present, row[i]) : high(b[2 + i]);
    const Real my_rest = a[2 + p + i], their_rest = Row ? Real{} : b[2 + p + i];
    const Real apart = widen<Real>(theirs) - widen<Real>(mine);
    const Real distance = gap[i] = Row ? apart - my_rest : apart + (their_rest - my_rest);
    const Real moved = fma(distance, step, pick(swap, their_rest, my_rest));
    const Pair mean = exact_sum(pick(swap, theirs, mine), high(moved));
    out[2 + i] = widen<Real>(mean.hi);
    out[2 + p + i] = with_high(moved, mean.lo);
    const Real scaled = distance * between;
    for (Index j = 0; j < earlier; ++j, ++at) {
      out[at] = fma(scaled, gap[j], Row ? a[at] : a[at] + b[at]);
    }
    const Real least = widen<Real>(gated(trace, high(distance)));
    out[at] = fma(scaled, distance, least + (Row ? a[at] : a[at] + b[at]));
    ++at;
  };
  Index i = 0;
  if constexpr (!kExtended<Real>) {
    // In float64, loops over so few earlier features cost as much as their products.
#pragma GCC unroll 8
    for (; i < 8; ++i) {
      if (i > d) break;
      column(i, i);
    }
  }
  for (; i < p; ++i) column(i, lesser(i, d));
}

// One feature and one target. Compiled for that shape, the loops vanish and the scratch space stays
// in registers.
constexpr LaneShape kOneSlope{1, 2};

template <class Real>
GRAMFIT_INLINE bool is_one_slope(LaneShape shape) {
  return !kExtended<Real> && shape.features == kOneSlope.features && shape.cols == kOneSlope.cols;
}

template <class Real, bool Row>
void merge_lanes(LaneShape shape, const double* first, const double* second, double* to,
                 double* scratch) {
  if (!is_one_slope<Real>(shape)) return merge_states<Real, Row>(shape, first, second, to, scratch);
  Vec gaps[kOneSlope.cols];
  merge_states<Real, Row>(kOneSlope, first, second, to, reinterpret_cast<double*>(gaps));
}

// The same rows with each weight over its lane's divisor. `to` may be `state`.
template <class Real>
void shrink_lanes(LaneShape shape, const double* state, const double* divisors, double* to) {
  const auto* from = reinterpret_cast<const Real*>(state);
  auto* out = reinterpret_cast<Real*>(to);
  const Real factor = widen<Real>(1 / load(divisors));
  Index at = 0;
  for (; at < 2 + 2 * shape.cols; ++at) out[at] = from[at];
  out[1] = out[1] * factor;
  for (Index i = 0; i < shape.cols; ++i, ++at) {
    for (Index j = 0; j < lesser(i, shape.features); ++j, ++at) out[at] = from[at] * factor;
    out[at] = fma(from[at], factor, widen<Real>(gated(splat(kTrace), high(from[at]))));
  }
}

// Copies `count` rows of each lane, which are consecutive from its entry of `firsts`, to vectors
// that are `step` apart. `count` is a multiple of the width.
void gather_runs(Column column, const Index* firsts, Index count, double* to, Index step) {
  with_dtype(column.dtype, [&](auto type) {
    using T = decltype(type);
    const auto at = [&](Index lane, Index i) {
      return column.data + (firsts[lane] + i) * column.stride;
    };
    if (column.stride != sizeof(T) || !std::is_floating_point_v<T>) {
      for (Index lane = 0; lane < kWidth; ++lane) {
        for (Index i = 0; i < count; ++i) {
          to[i * step + lane] = static_cast<double>(read<T>(at(lane, i)));
        }
      }
    } else if constexpr (std::is_floating_point_v<T>) {
      for (Index i = 0; i < count; i += kWidth) {
        Vec square[kWidth];
        GRAMFIT_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) {
          square[lane] = load_as<T>(at(lane, i));
          prefetch(at(lane, i), count * column.stride);  // too many streams for the hardware
        }
        transpose(square);
        GRAMFIT_UNROLL
        for (int s = 0; s < kWidth; ++s) store(to + (i + s) * step, square[s]);
      }
    }
  });
}

// Solves by L D L', which needs no scaling. Inverting L then leaves in each row the regression of
// that column on the kept ones before it: a fit for a target, a null vector for a dropped feature.
template <class Real>
class LaneSolver {
 public:
  GRAMFIT_INLINE LaneSolver(const SolveRule& rule, LaneShape shape, const double* state,
                            double* scratch)
      : rule_(rule), d_(shape.features), p_(shape.cols) {
    state_ = reinterpret_cast<const Real*>(state);
    lower_ = reinterpret_cast<Real*>(scratch);
    uncentred_ = lower_ + start(p_);
    mean_ = uncentred_ + start(p_);
    inverse_ = mean_ + p_;
    work_ = inverse_ + p_;
    squares_ = reinterpret_cast<Vec*>(work_ + p_);
    spread_ = squares_ + p_;
    variance_ = spread_ + p_;
    size_ = variance_ + p_;
    dependent_ = reinterpret_cast<Bits*>(size_ + p_);
  }

  GRAMFIT_INLINE void solve(Vec* out) {
    const Index k = p_ - d_, terms = d_ + rule_.intercept;
    Vec* const params = out + 3 + k;
    Vec* const remainders = params + k * terms;
    Vec* const errors = remainders + k;
    const Index more = rule_.width - (errors - out);
    Vec* const details = more > k * terms ? errors + k * terms : nullptr;
    Vec* const triangle = details ? details + k + 2 + 3 * p_ : nullptr;
    const bool ridge = rule_.alpha > 0;
    read();
    const Vec rank = factor(gram_, 0, ridge ? rule_.ridge_tolerance : rule_.tolerance, !ridge);
    if (ridge) factor(gram_, rule_.alpha, rule_.tolerance, false);
    for (Index at = 0; triangle && at < start(d_); ++at) {
      triangle[at] = high(ridge ? gram_[at] : lower_[at]);
    }
    invert();
    const Bits doubted = rule_.rounding ? may_fit_rounding() : Bits{};
    if constexpr (kExtended<Real>) {
      if (ridge && any(doubted)) refit_without_rounding(doubted);
    } else {
      sound_ &= ~doubted;
    }
    const Vec df = ridge ? splat(1) : room_ - rank;
    Vec constant_variance{};
    if (rule_.intercept && more > 0) constant_variance = at_zero();
    for (Index t = d_; t < p_; ++t) size_[t] = scaled_norm(row(t));
    if constexpr (kExtended<Real>) {
      if (!ridge && any(lost_)) share_out(df, &constant_variance, triangle);
    }
    if (ridge || !kExtended<Real>) sound_ &= ~lost_;

    const Vec nan = splat(__builtin_nan(""));
    const Bits fitted = ~above(splat(rule_.least_rows), count_);
    Vec error = rule_.rank_noise * inverse_norm_;
    for (Index t = d_; t < p_; ++t) {
      const Real* coef = row(t);
      Real penalty{};
      Vec rss = high(coef[d_]);
      if (ridge) {
        for (Index j = 0; j < d_; ++j) penalty = fma(coef[j], coef[j], penalty);
        penalty = penalty * widen<Real>(splat(rule_.alpha));
        rss = high(coef[d_] - penalty);
        if (kExtended<Real> && any(doubted)) rss = pick(doubted, high(rss_of(t)), rss);
      }
      rss = pick(above(df, Vec{}) & above(rss, Vec{}), rss);
      const Vec bound = error_of(t, rss, high(penalty), df);
      sound_ &= above(splat(__builtin_inf()), bound);
      error = larger(error, bound);
      Vec *estimates = params + (t - d_) * terms, *stderrs = errors + (t - d_) * terms;
      const Vec total = rule_.centred ? spread_[t] : pick(has_constant_, spread_[t], squares_[t]);
      out[3 + t - d_] = pick(fitted & nonzero(total), 1 - rss / total, nan);
      if (rule_.intercept) *estimates++ = pick(fitted, high(residual_of_mean(t)), nan);
      remainders[t - d_] = rule_.intercept ? remainder(t, estimates[-1]) : Vec{};
      for (Index j = 0; j < d_; ++j) estimates[j] = pick(fitted, high(coef[j]), nan);
      if (details) details[t - d_] = rss;
      if (more == 0) continue;
      const Vec noise = pick(fitted & above(df, Vec{}), rss / df, nan);
      if (rule_.intercept) *stderrs++ = square_root(noise * constant_variance);
      for (Index j = 0; j < d_; ++j) {
        stderrs[j] = pick(dependent_[j], nan, square_root(noise * variance_[j]));
      }
    }
    out[0] = count_;
    out[1] = pick(fitted, rank);
    out[2] = pick(fitted, pick(sound_, error, splat(__builtin_inf())));
    if (!details) return;
    details[k] = weight_;
    details[k + 1] = inverse_norm_;
    for (Index j = 0; j < 2 * p_; ++j) details[k + 2 + j] = high(state_[2 + j]);
    for (Index j = 0; j < p_; ++j) details[k + 2 + 2 * p_ + j] = squares_[j];
  }

 private:
  GRAMFIT_INLINE Index start(Index i) const { return lane_row_start({d_, p_}, i); }
  GRAMFIT_INLINE Real* row(Index i) const { return lower_ + start(i); }
  GRAMFIT_INLINE Bits is_kept(Index i) const { return nonzero(high(inverse_[i])); }
  GRAMFIT_INLINE Bits is_lost(Index i) const { return nonzero(squares_[i]) & ~is_kept(i); }
  GRAMFIT_INLINE Bits is_moderate(Vec sum) const {
    return above(sum, splat(rule_.least_sum)) & above(splat(1 / rule_.least_sum), sum);
  }

  GRAMFIT_INLINE void read() {
    count_ = high(state_[0]);
    weight_ = high(state_[1]);
    room_ = count_ - static_cast<double>(rule_.intercept);
    sound_ = is_moderate(weight_);
    const Real* cross = state_ + 2 + 2 * p_;
    gram_ = rule_.intercept ? cross : uncentred_;
    Bits varies{};
    for (Index i = 0, at = 0; i < p_; ++i, ++at) {
      mean_[i] = state_[2 + i] + state_[2 + p_ + i];
      const Index end = lesser(i, d_);
      for (Index j = 0; !rule_.intercept && j <= end; ++j) {
        uncentred_[at + j] = fma(state_[1] * mean_[i], mean_[j < end ? j : i], cross[at + j]);
      }
      at += end;
      spread_[i] = high(cross[at]);
      squares_[i] = high(gram_[at]);
      const Bits matters =
          nonzero(spread_[i]) | (rule_.intercept ? Bits{} : nonzero(high(mean_[i])));
      sound_ &= is_moderate(squares_[i]) | ~matters;
      if (i < d_) varies |= nonzero(spread_[i]);
      if (i < d_) has_constant_ |= nonzero(squares_[i]) & ~nonzero(spread_[i]);
    }
    if (rule_.intercept && rule_.alpha == 0) return;
    share_ = longest_ = Vec{};
    for (Index j = 0; j < d_; ++j) {
      spread_[j] = pick(varies, spread_[j], squares_[j]);
      const Vec unit = reciprocal(squares_[j] + rule_.alpha, nonzero(squares_[j]));
      share_ = larger(share_, spread_[j] * unit);
      longest_ = larger(longest_, squares_[j] * unit);
    }
    share_ = square_root(share_);
    longest_ = square_root(longest_);
  }

  // The square of a bound on the norm of a feature's rounding errors.
  GRAMFIT_INLINE Vec rounding_of(Index j) const {
    const Vec mean = high(mean_[j]);
    const Vec squares = rule_.intercept ? squares_[j] + weight_ * mean * mean : squares_[j];
    return rule_.rounding[j] * rule_.rounding[j] * squares;
  }

  // In O(d): whether some combination of the features could be within its `allowance` of zero, and
  // any penalty is too small to keep the fit from using it.
  GRAMFIT_INLINE Bits may_fit_rounding() const {
    const double alpha = rule_.alpha;
    Vec total{}, relative{};
    for (Index j = 0; j < d_; ++j) {
      total += (rounding_of(j) * static_cast<double>(d_) + alpha) * variance_[j];
      if (alpha > 0) relative += pick(is_kept(j), rounding_of(j) / (squares_[j] + alpha));
    }
    const Bits possible = above(total, splat(1));
    if (alpha == 0) return possible;
    const Vec moved = relative * inverse_norm_ * inverse_norm_;
    return possible & above(moved, kNegligible * kNegligible * count_);
  }

  // How far rounding may put feature i from its regression on the earlier ones, squared. Row i of L
  // is known, and `variance_` is still free for scratch.
  GRAMFIT_INLINE Vec allowance(Index i) const {
    Vec *const coef = variance_, independent{}, accumulated{};
    for (Index j = 0; j < i; ++j) coef[j] = high(row(i)[j]);
    for (Index l = i; l >= 0; --l) {
      for (Index j = 0; l < i && j < l; ++j) coef[j] -= coef[l] * high(row(l)[j]);
      if (rule_.rounding[l] == 0) continue;
      const Vec part = l < i ? coef[l] * coef[l] * rounding_of(l) : rounding_of(l);
      const double share = kAccumulating / rule_.rounding[l];
      independent += part;
      accumulated += square_root(part) * (share < 1 ? share : 1);
    }
    return larger(independent, accumulated * accumulated);
  }

  // Leaves L below the diagonal and D on it, and returns the rank. A dropped column of L is zero.
  // With `rounded`, a column is also dropped if it is within its `allowance` of the others.
  GRAMFIT_INLINE Vec factor(const Real* gram, double alpha, double tolerance, bool rounded) {
    Vec rank{};
    for (Index i = 0; i < p_; ++i) {
      const Index end = lesser(i, d_);
      const Real *from = gram + start(i), *earlier = lower_;
      Real *entries = row(i), pivot = from[end] + widen<Real>(splat(i < d_ ? alpha : 0));
      for (Index j = 0; j < end; earlier += ++j) {
        Real entry = from[j];
        for (Index l = 0; l < j; ++l) entry = fma(work_[l], earlier[l], entry);
        work_[j] = -entry;
        entries[j] = entry * inverse_[j];
        pivot = fma(-entry, entries[j], pivot);
      }
      entries[end] = pivot;
      if (i >= d_) continue;
      Bits kept = nonzero(squares_[i]) & above(high(pivot), tolerance * (squares_[i] + alpha));
      if (alpha == 0) kept &= above(room_, rank);
      if constexpr (kExtended<Real>) {
        size_[i] = rounded && rule_.rounding ? allowance(i) : Vec{};
        kept &= above(high(pivot), size_[i]);
      }
      inverse_[i] = reciprocal(pivot, kept);
      rank += pick(kept, splat(1));
    }
    return rank;
  }

  GRAMFIT_INLINE void invert() {
    inverse_norm_ = Vec{};
    lost_ = Bits{};
    for (Index i = 0; i < p_; ++i) {
      Real* entries = row(i);
      const Real* earlier = lower_;
      for (Index l = 0, end = lesser(i, d_); l < end; earlier += ++l) {
        const Real entry = -entries[l];
        for (Index j = 0; j < l; ++j) entries[j] = fma(entry, earlier[j], entries[j]);
      }
      if (i >= d_) continue;
      const Vec inverse = variance_[i] = high(inverse_[i]);
      for (Index j = 0; j < i; ++j) variance_[j] += high(entries[j]) * high(entries[j]) * inverse;
      dependent_[i] = ~is_kept(i);
      lost_ |= is_lost(i);
    }
    for (Index j = 0; j < d_; ++j) inverse_norm_ += variance_[j] * (squares_[j] + rule_.alpha);
    if (rule_.intercept && rule_.alpha == 0) return;
    // What large means make uncertain has little spread, and so counts for little.
    Vec inflation{};
    for (Index j = 0; j < d_; ++j) inflation += variance_[j] * spread_[j];
    const Vec ratio = inflation * reciprocal(inverse_norm_, nonzero(inverse_norm_));
    share_ = pick(lost_, share_, square_root(ratio));
  }

  GRAMFIT_INLINE Real residual_of_mean(Index i) const {
    Real rest = mean_[i];
    for (Index j = 0, end = lesser(i, d_); j < end; ++j) rest = fma(-row(i)[j], mean_[j], rest);
    return rest;
  }

  // How far the line of the rounded parameters passes below the means.
  GRAMFIT_INLINE Vec remainder(Index t, Vec intercept) const {
    const auto mean = [&](Index j) GRAMFIT_LAMBDA {
      return Pair{high(state_[2 + j]), high(state_[2 + p_ + j])};
    };
    Pair rest = mean(t) - widen<Pair>(intercept);
    for (Index j = 0; j < d_; ++j) rest = rest - widen<Pair>(high(row(t)[j])) * mean(j);
    return high(rest);
  }

  // The variance of the intercept, for a noise of 1.
  GRAMFIT_INLINE Vec at_zero() const {
    Vec variance = 1 / weight_;
    for (Index i = 0; i < d_; ++i) {
      const Vec rest = high(residual_of_mean(i));
      variance += pick(is_kept(i), rest * rest * high(inverse_[i]));
    }
    return variance;
  }

  GRAMFIT_INLINE Vec scaled_norm(const Real* coef) const {
    Vec sum{};
    for (Index j = 0; j < d_; ++j)
      sum += high(coef[j]) * high(coef[j]) * (squares_[j] + rule_.alpha);
    return square_root(sum);
  }

  // Clears the entries of a null vector that are only rounding, and marks the other columns.
  GRAMFIT_INLINE void tidy(Index i, Vec df, Vec* constant_variance) {
    const Bits lost = is_lost(i);
    const Vec unit = reciprocal(squares_[i], lost), tolerance = splat(rule_.tolerance);
    Real* entries = row(i);
    const auto reach = [&](Index j) GRAMFIT_LAMBDA {
      return magnitude(high(mean_[j])) + square_root(squares_[j] / weight_);
    };
    const Vec gap = magnitude(high(entries[i])) * unit;
    const Vec allowed = size_[i] * unit;  // left there by `factor`
    const Vec most = larger(tolerance, pick(nonzero(allowed), 4 * gap));
    Vec floor = (gap + rule_.noise) * inverse_norm_;
    floor = pick(above(floor, most), most, floor);
    Vec length = splat(1), slack = reach(i), cleared{}, earlier{};
    for (Index j = 0; j < i; ++j) {
      const Vec part = high(entries[j]) * high(entries[j]) * squares_[j] * unit;
      entries[j] = pick(above(part, floor), entries[j]);
      cleared += pick(~above(part, floor), part);
      dependent_[j] |= nonzero(high(entries[j]));
      length += part;
      slack += magnitude(high(entries[j])) * reach(j);
      earlier += pick(is_kept(j), splat(1));
    }
    // What was cleared is an error, unless the column is surely not in the span of the others. If
    // later columns use up the rows it is in their span, and its entries for them are missing.
    const Vec blur = rule_.noise * length;
    const Vec missing = pick(lost & above(room_, earlier), (gap + blur) * inverse_norm_);
    const Vec off = pick(above(df, Vec{}), pick(~above(gap, blur), cleared), cleared + missing);
    const Vec excess = square_root(off) * reciprocal(rule_.noise * inverse_norm_, lost);
    null_error_ = larger(null_error_, square_root(length) + excess);
    // Neither rounding in the pivot nor a large mean may be what dropped the column.
    const Vec rounding = rule_.rank_noise * length;
    const Bits hidden =
        above((high(entries[i]) - tolerance * spread_[i]) * unit, rounding + allowed);
    sound_ &= ~(above(df, Vec{}) & (hidden | above(rounding, 100 * tolerance)));
    const Vec rest = high(residual_of_mean(i));
    const Vec share = pick(above(allowed, splat(kMostSlack)), splat(kMostSlack), allowed);
    const Bits moves = lost & above(rest * rest, (tolerance + share) * slack * slack);
    *constant_variance = pick(moves, splat(__builtin_nan("")), *constant_variance);
  }

  // From the moments. Sharing among rounded columns moves the predictions, and so RSS too.
  GRAMFIT_INLINE Real rss_of(Index t) const {
    const Real *coef = row(t), *products = gram_ + start(t);
    Real rss = products[d_];
    for (Index i = 0; i < d_; ++i) {
      Real half = -products[i];
      for (Index j = 0; j < i; ++j) half = fma(gram_[start(i) + j], coef[j], half);
      rss = fma(coef[i], fma(gram_[start(i) + i], coef[i], half + half), rss);
    }
    return rss;
  }

  // Ridge again, with each column that is dependent but for its rounding replaced by its regression
  // on the others. The fit then has no part along that dependence.
  void refit_without_rounding(Bits doubted) {
    Real* const moved = reinterpret_cast<Real*>(dependent_ + p_);
    const auto entry = [&](Index i, Index j) -> Real& {
      return i < j ? moved[start(j) + i] : moved[start(i) + j];
    };
    for (Index at = 0; at < start(p_); ++at) moved[at] = gram_[at];
    const Vec df = room_ - factor(gram_, 0, rule_.tolerance, true);
    invert();
    // With no rows to spare, the rounding adds no direction to fit.
    const Bits chosen = doubted & above(df, Vec{}), sound = sound_;
    for (Index i = 0; i < d_; ++i) {
      const Bits lost = chosen & is_lost(i);
      if (!any(lost)) continue;
      Vec unused{};
      tidy(i, df, &unused);
      const auto replace = [&](Index column) {
        Real sum{};
        for (Index j = 0; j < i; ++j) sum = fma(row(i)[j], entry(j, column), sum);
        entry(i, column) = pick(lost, sum, entry(i, column));
      };
      for (Index column = 0; column < p_; ++column) {
        if (column != i) replace(column);
      }
      replace(i);
    }
    sound_ = sound;  // The doubts of `tidy` are about rank, which ridge does not rest on.
    null_error_ = splat(1);
    factor(moved, rule_.alpha, rule_.tolerance, false);
    invert();
  }

  // The fit of least norm: Gram-Schmidt takes the null vectors out of the coefficients.
  void share_out(Vec df, Vec* constant_variance, Vec* triangle) {
    Vec shrunk{};
    for (Index i = 0; i < p_; ++i) {
      Real* entries = row(i);
      if (i < d_) {
        work_[i] = Real{};
        if (!any(is_lost(i))) continue;
        tidy(i, df, constant_variance);
        entries[i] = widen<Real>(splat(-1));
        const Vec slack = square_root(size_[i] * reciprocal(squares_[i], is_lost(i)));
        for (Index j = 0; triangle && j <= i; ++j) {
          const Vec entry = j < i ? high(entries[j]) : -1 - slack;
          triangle[start(i) + j] = pick(is_lost(i), entry, triangle[start(i) + j]);
        }
      }
      for (Index l = 0, end = lesser(i, d_); l < end; ++l) {
        if (!any(is_lost(l))) continue;
        Real along{};
        for (Index j = 0; j <= l; ++j) along = fma(entries[j], row(l)[j], along);
        along = -(along * work_[l]);
        for (Index j = 0; j <= l; ++j) entries[j] = fma(along, row(l)[j], entries[j]);
      }
      if (i >= d_ && rule_.rounding) entries[d_] = pick(lost_, rss_of(i), entries[d_]);
      if (i >= d_) continue;
      Real norm{};
      for (Index j = 0; j <= i; ++j) norm = fma(entries[j], entries[j], norm);
      work_[i] = reciprocal(norm, is_lost(i));
      for (Index j = 0; j <= i; ++j) {
        const Vec part = high(entries[j]) * high(entries[j]) * high(work_[i]);
        stretched_ += part * squares_[j];
        shrunk += part * reciprocal(squares_[j], nonzero(squares_[j]));
      }
    }
    skew_ = 1 + square_root(stretched_ * shrunk);
  }

  // The bound on the coefficients, or that on RSS in proportion to its promise if that is larger.
  GRAMFIT_INLINE Vec error_of(Index t, Vec rss, Vec penalty, Vec df) const {
    const Real* coef = row(t);
    const Vec target = square_root(squares_[t]), tiny = splat(kTrace);
    Vec promised = size_[t], change = size_[t] + longest_ * target;
    if (!rule_.intercept || rule_.alpha > 0 || kExtended<Real>) {
      // The spreads are not the scales, or the fit has been shared out since.
      Vec sum{};
      for (Index j = 0; j < d_; ++j) sum += high(coef[j]) * high(coef[j]) * spread_[j];
      promised = square_root(sum);
    }
    if (kExtended<Real> && any(lost_)) {
      Vec shared{};
      for (Index j = 0; j < d_; ++j) {
        const Vec unit = reciprocal(squares_[j], lost_ & nonzero(squares_[j]));
        shared += high(coef[j]) * high(coef[j]) * unit;
      }
      change = larger(change, scaled_norm(coef));
      change = null_error_ * (skew_ * change + stretched_ * square_root(shared));
    }
    promised = larger(promised, kUnitRoundoff * longest_ * longest_ * target);
    const Bits flat = rule_.alpha == 0 ? has_constant_ & ~nonzero(spread_[t]) : Bits{};
    promised = larger(promised, pick(flat, kFlatShare * target));
    const Vec whole = size_[t] + target;
    const Vec slope = rule_.alpha > 0 ? whole + 2 * square_root(inverse_norm_ * penalty) : whole;
    const Vec floor = rule_.rss_floor * squares_[t] + tiny;
    const Vec of_rss = pick(above(df, Vec{}), rule_.rss_share * whole * slope / (rss + floor));
    return rule_.noise * (inverse_norm_ * share_ * change / (promised + tiny) + of_rss);
  }

  const SolveRule& rule_;
  const Index d_, p_;
  const Real *state_, *gram_ = nullptr;
  Real *lower_, *uncentred_, *mean_, *inverse_, *work_;
  Vec *squares_, *spread_, *variance_, *size_;
  Bits* dependent_;
  Vec count_{}, weight_{}, room_{};  // room_ is the greatest rank that the rows allow
  Vec inverse_norm_{}, share_ = splat(1), longest_ = splat(1);
  Vec null_error_ = splat(1);  // in units of the noise times inverse_norm_
  Vec skew_ = splat(1), stretched_{};
  Bits sound_{}, lost_{};  // a lost column varies and is dropped
  Bits has_constant_{};    // an unpenalized feature stands for the intercept
};

// Writes `rule.width` results. `scratch` holds 3 states and 2 Reals for each column.
template <class Real>
void solve_lanes(const SolveRule& rule, const double* state, double* scratch, double* out) {
  Vec* const results = reinterpret_cast<Vec*>(out);
  if (!is_one_slope<Real>(rule.shape)) {
    return LaneSolver<Real>(rule, rule.shape, state, scratch).solve(results);
  }
  Vec local[2 * 3 + 8 * kOneSlope.cols];  // two sets of 3 products, and 8 numbers for each column
  LaneSolver<Vec>(rule, kOneSlope, state, reinterpret_cast<double*>(local)).solve(results);
}

template <class Real>
constexpr LaneKernels kLaneKernels{merge_lanes<Real, true>, merge_lanes<Real, false>,
                                   shrink_lanes<Real>, solve_lanes<Real>, gather_runs};

}  // namespace
}  // namespace gramfit
