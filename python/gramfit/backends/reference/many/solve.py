"""Solving many small systems at once. The last axis of every array counts the fits.

L D L' needs no scaling. Inverting L then leaves in each row the regression of that column on the
kept ones before it: a fit for a target, and a null vector for a dropped feature. "Many fits" in
docs/derivations.md derives the bounds.
"""

import numpy as np

from gramfit._doubled import affine
from gramfit._types import Array, Flags, Floats, Ints
from gramfit.backends.many import Shape, SolveRule, result_columns
from gramfit.backends.reference.many.reals import Real

# Added to the squares of a column that varies, so that underflow cannot pass for a constant.
TRACE = 1e-300
_EPS = 2.0**-53
# A constant column fits a constant y, and the other coefficients are 0. They are judged against
# this share of y, which keeps their error below its rounding.
_FLAT_SHARE = 1e-7
# Relative rounding up to float32's may add up along a row. See moments/rounding.py.
_ACCUMULATING = 2.0**-23
# Whatever the rounding, a dependence that misses the origin by the root of this share misses it.
_MOST_SLACK = 1e-4
# Rounding that moves ridge's scaled coefficients by less than this share of y is left in them.
_NEGLIGIBLE = 1e-4


def entries_of(shape: Shape) -> tuple[Ints, Ints]:
    """The two columns of each product in the moments."""
    d, p = shape.features, shape.features + shape.targets
    i, j = np.nonzero(np.tri(p, d + 1))
    return i, np.where(j == d, i, j)


def _inverse(values: Floats) -> Floats:
    return np.where(values != 0, 1 / values, 0)


def _norms(coef: Floats, squares: Floats) -> Floats:
    return np.asarray(np.sqrt((coef**2 * squares).sum(axis=1)))


class Solver:
    def __init__(self, moments: Real, rule: SolveRule, shape: Shape) -> None:
        self.moments, self.rule, self.shape = moments, rule, shape
        d, p, (i, j) = shape.features, shape.features + shape.targets, entries_of(shape)
        self.count, self.weight = moments[0].high, moments[1].high
        self.mean, cross = moments[2 : 2 + p] + moments[2 + p : 2 + 2 * p], moments[2 + 2 * p :]
        spread = cross.high[i == j]
        matters = (spread != 0) | ((self.mean.high != 0) & (not rule.intercept))
        if not rule.intercept:
            cross += (self.mean * moments[1])[i] * self.mean[j]
        self.gram = moments.like(np.zeros((p, d, len(self.count))))
        self.gram[i[j < d], j[j < d]], self.diagonal = cross[j < d], cross[i == j]
        self.squares = self.diagonal.high
        self.spread = np.where(spread[:d].any(axis=0), spread[:d], self.squares[:d])
        constant = (spread == 0) & (self.squares != 0)
        self.flat = constant[d:] & constant[:d].any(axis=0) & (not rule.alpha)
        self.total = np.where(rule.centred | constant[:d].any(axis=0), spread[d:], self.squares[d:])
        sums = np.vstack([self.weight, np.where(matters, self.squares, 1)])
        self.sound = ((rule.least_sum < sums) & (sums < 1 / rule.least_sum)).all(axis=0)
        # For each feature, a bound on the norm of its rounding errors, and the `_allowance` of it.
        self.rounding, self.allowed = np.zeros((2, *self.spread.shape))
        if rule.rounding is not None:
            about_zero = spread[:d] + self.weight * self.mean.high[:d] ** 2
            self.rounding = rule.rounding[:, None] * np.sqrt(about_zero)

    def _allowance(self, i: int, relative: Floats) -> Floats:
        """How far rounding may put feature i from its regression on the earlier ones, squared."""
        coef = self.lower.high[i, : i + 1].copy()
        for j in reversed(range(i)):
            coef[:j] -= coef[j] * self.lower.high[j, :j]
        coef[i] = 1
        parts = np.abs(coef) * self.rounding[: i + 1]
        shares = _ACCUMULATING / np.maximum(relative[: i + 1, None], _ACCUMULATING)
        return np.asarray(np.maximum((parts**2).sum(axis=0), (parts * shares).sum(axis=0) ** 2))

    def _factor(self, alpha: float, tolerance: float, *, rounded: bool = False) -> Floats:
        """Sets L, whose dropped columns are zero, D and its inverse. Returns the rank.

        With `rounded`, a column is also dropped if it is within its `_allowance` of the others.
        """
        d, like = self.shape.features, self.moments.like
        left, rank = Real(self.gram.parts.copy()), np.zeros(len(self.count))
        self.lower, self.inverse = like(np.zeros(left.high.shape)), like(self.squares[:d] * 0)
        penalties = np.where(np.arange(len(self.squares)) < d, alpha, 0.0)
        self.pivots = self.diagonal + like(penalties[:, None])
        for j, squares in enumerate(self.squares[:d]):
            kept = (squares != 0) & (self.pivots.high[j] > tolerance * (squares + alpha))
            kept &= (rank < self.count - self.rule.intercept) | (alpha > 0)
            if rounded and self.rule.rounding is not None and self.shape.parts > 1:
                self.allowed[j] = self._allowance(j, self.rule.rounding)
                kept &= self.pivots.high[j] > self.allowed[j]
            self.inverse[j], rank = self.pivots[j].reciprocal(kept), rank + kept
            self.lower[j + 1 :, j] = column = left[j + 1 :, j] * self.inverse[j]
            self.pivots[j + 1 :] -= column * left[j + 1 :, j]
            left[j + 1 :, j + 1 :] -= column[:, None] * left[j + 1 : d, j]
        return rank

    def _invert(self) -> tuple[Floats, Floats]:
        """Inverts L. Returns the diagonal of the inverse matrix, and its scaled trace."""
        d, inverse = self.shape.features, self.inverse.high
        for j in range(1, d):
            self.lower[j + 1 :, :j] -= self.lower[j + 1 :, j, None] * self.lower[j, :j]
        variance = inverse + (self.lower.high[:d] ** 2 * inverse[:, None]).sum(axis=0)
        return variance, (variance * (self.squares[:d] + self.rule.alpha)).sum(axis=0)

    def _may_fit_rounding(self, variance: Floats, inverse_norm: Floats) -> Flags:
        """Whether some combination of the features could be within its `_allowance` of zero, and
        any penalty is too small to keep the fit from using it."""
        d, alpha, squared = self.shape.features, self.rule.alpha, self.rounding**2
        possible = ((d * squared + alpha) * variance).sum(axis=0) > 1
        relative = np.where(variance != 0, squared / (self.squares[:d] + alpha), 0).sum(axis=0)
        matters = relative * inverse_norm**2 > _NEGLIGIBLE**2 * self.count
        return np.asarray(possible & (matters | (not alpha)))

    def _refit_without_rounding(self, doubted: Flags) -> tuple[Floats, Floats]:
        """Ridge again, with each column that is dependent but for its rounding replaced by its
        regression on the others. The fit then has no part along that dependence."""
        rule, d, given = self.rule, self.shape.features, (self.gram, self.diagonal)
        df = self.count - rule.intercept - self._factor(0, rule.tolerance, rounded=True)
        # With no rows to spare, the rounding adds no direction to fit.
        lost = (self.inverse.high == 0) & (self.squares[:d] != 0) & doubted & (df > 0)
        # The doubts of `_tidy` are about rank, which ridge does not need.
        sound = self.sound.copy()
        self._tidy(lost, self._invert()[1], df)
        gram, diagonal = (Real(numbers.parts.copy()) for numbers in given)
        upper = np.triu_indices(d, 1)
        gram[upper] = gram[upper[::-1]]
        for i in np.flatnonzero(lost.any(axis=1)).tolist():
            products = (gram * self.lower[i]).total(axis=1)
            products[i] = (products[:d] * self.lower[i]).total()
            gram[:, i] = products = products.where(lost[i], gram[:, i])
            gram[i], diagonal[i] = products[:d], products[i]
        self.gram, self.diagonal = gram, diagonal
        self._factor(rule.alpha, rule.tolerance)
        (self.gram, self.diagonal), self.sound = given, sound
        return self._invert()

    def _residuals_of_mean(self) -> Real:
        return self.mean - (self.lower * self.mean[: self.shape.features]).total(axis=1)

    def _tidy(self, lost: Array, inverse_norm: Floats, df: Floats) -> tuple[Floats, Array]:
        """Clear the entries of null vectors that are only rounding.

        Returns their error, in units of the noise times `inverse_norm`, and whether they move the
        intercept.
        """
        rule, d = self.rule, self.shape.features
        unit = _inverse(self.squares[:d]) * lost
        parts = self.lower.high[:d] ** 2 * self.squares[:d] * unit[:, None]
        gap, lengths = np.abs(self.pivots.high[:d]) * unit, 1 + parts.sum(axis=1)
        allowed = self.allowed * unit
        most = np.maximum(rule.tolerance, 4 * gap * (allowed != 0))
        stays = parts > np.minimum((gap + rule.noise) * inverse_norm, most)[:, None]
        self.lower[:d], cleared = self.lower[:d].where(stays), (parts * ~stays).sum(axis=1)
        # What was cleared is an error, unless the column is surely not in the span of the others.
        # If later columns use up the rows it is in their span, with no entries for them.
        blur, earlier = rule.noise * lengths, np.cumsum(self.inverse.high != 0, axis=0)
        missing = (lost & (earlier < self.count - rule.intercept)) * (gap + blur) * inverse_norm
        off = np.where(df > 0, cleared * (gap <= blur), cleared + missing)
        errors = np.sqrt(lengths) + np.sqrt(off) * _inverse(rule.noise * inverse_norm)
        # Neither rounding in a pivot nor a large mean may be what dropped its column.
        rounding = rule.rank_noise * lengths
        hidden = (self.pivots.high[:d] - rule.tolerance * self.spread) * unit > rounding + allowed
        self.sound &= (df <= 0) | ~(hidden | (rounding > 100 * rule.tolerance)).any(axis=0)
        reach = (np.abs(self.mean.high) + np.sqrt(self.squares / self.weight))[:d]
        slack = reach + (np.abs(self.lower.high[:d]) * reach).sum(axis=1)
        share = rule.tolerance + np.minimum(allowed, _MOST_SLACK)
        moves = lost & (self._residuals_of_mean().high[:d] ** 2 > share * slack**2)
        return errors.max(axis=0), moves.any(axis=0)

    def _share_out(self, lost: Array) -> Floats:
        """The fit of least norm: Gram-Schmidt takes the null vectors out of the coefficients.

        Returns the diagonal of the projector on their span.
        """
        projector = np.zeros(lost.shape)
        for i in np.flatnonzero(lost.any(axis=1)).tolist():
            self.lower[i, i] = self.moments.like(-np.ones(len(self.count)))
            null = self.lower[i]
            unit = (null * null).total().reciprocal(lost[i])
            along = (self.lower[i + 1 :] * null).total(axis=1) * unit
            self.lower[i + 1 :] -= along[:, None] * null
            projector += null.high**2 * unit.high
        return projector

    def _rss(self) -> Real:
        """From the moments. Sharing among rounded columns moves the predictions, and so RSS too."""
        d = self.shape.features
        coef, rss = self.lower[d:], self.diagonal[d:]
        for i in range(d):
            half = self.moments.like(np.zeros(rss.high.shape)) - self.gram[d:, i]
            for j in range(i):
                half = half + coef[:, j] * self.gram[i, j]
            rss = rss + coef[:, i] * (coef[:, i] * self.gram[i, i] + (half + half))
        return rss

    def _remainder(self, intercept: Floats, coef: Floats) -> Floats:
        d = self.shape.features
        mean, rest = np.split(self.moments.high[2 : 2 + 2 * len(self.squares)], 2)
        hi, lo = affine(intercept, coef.swapaxes(1, 2), mean[:d].T)
        return np.asarray((mean[d:] - hi) - lo + (rest[d:] - (coef * rest[:d]).sum(axis=1)))

    def solve(self) -> Floats:
        rule, (d, k, parts), squares = self.rule, self.shape, self.squares
        alpha, features, targets = rule.alpha, squares[:d], squares[d:]
        rank = self._factor(0, rule.ridge_tolerance if alpha else rule.tolerance, rounded=not alpha)
        if alpha:
            self._factor(alpha, rule.tolerance)
        triangle = (self.gram if alpha else self.lower).high[:d].copy()
        diagonal = np.diag_indices(d)
        triangle[diagonal] = features if alpha else self.pivots.high[:d]
        variance, inverse_norm = self._invert()
        doubted = self._may_fit_rounding(variance, inverse_norm)
        if parts == 1:  # more digits must look at what may be the input's rounding
            self.sound &= ~doubted
        elif alpha and doubted.any():
            variance, inverse_norm = self._refit_without_rounding(doubted)

        inverse, scales = self.inverse.high, features + alpha
        at_zero = np.where(inverse != 0, self._residuals_of_mean().high[:d] ** 2 * inverse, 0)
        at_zero = 1 / self.weight + at_zero.sum(axis=0)
        df = np.ones(len(rank)) if alpha else self.count - rule.intercept - rank
        dependent, lost = inverse == 0, (inverse == 0) & (features != 0)
        units = np.where(features != 0, 1 / scales, 0)
        share, longest = (np.sqrt((s * units).max(0, initial=0)) for s in (self.spread, features))
        # What large means make uncertain has little spread, and so counts for little.
        ratio = (variance * self.spread).sum(axis=0) * _inverse(inverse_norm)
        share = np.where(lost.any(axis=0), share, np.sqrt(ratio))
        size, target = _norms(self.lower.high[d:], scales), np.sqrt(targets)
        change = size + longest * target
        if alpha or parts == 1:
            self.sound &= ~lost.any(axis=0)
        elif lost.any():
            null_error, moves = self._tidy(lost, inverse_norm, df)
            at_zero[moves], nulls = np.nan, self.lower.high[:d] - np.eye(d)[:, :, None]
            nulls[diagonal] -= np.sqrt(self.allowed * units)
            triangle = np.where(lost[:, None], nulls, triangle)
            dependent |= self.lower.high[:d].any(axis=0)
            projector, coef = self._share_out(lost), self.lower.high[d:]
            if rule.rounding is not None:
                self.pivots[d:] = self._rss().where(lost.any(axis=0), self.pivots[d:])
            stretched, shrunk = (projector * features).sum(0), (projector * units).sum(0)
            change = (1 + np.sqrt(stretched * shrunk)) * np.maximum(change, _norms(coef, scales))
            change = null_error * (change + stretched * _norms(coef, units * lost.any(axis=0)))

        coef, penalty = self.lower.high[d:], self.moments.like(np.zeros(targets.shape))
        if alpha:
            penalty = (self.lower[d:] * self.lower[d:]).total(axis=1)
            penalty *= self.moments.like(np.array(alpha))
            if parts > 1 and doubted.any():
                self.pivots[d:] = (self._rss() + penalty).where(doubted, self.pivots[d:])
        rss = np.where(df > 0, np.fmax((self.pivots[d:] - penalty).high, 0), 0)
        least = np.where(self.flat, _FLAT_SHARE, _EPS * longest**2) * target
        promised = np.maximum(_norms(coef, self.spread), least) + TRACE
        slope = size + target + 2 * np.sqrt(inverse_norm * penalty.high)
        floor = rule.rss_floor * targets + TRACE
        of_rss = np.where(df > 0, (size + target) * slope / (rss + floor), 0)
        bounds = inverse_norm * share * change / promised + rule.rss_share * of_rss
        error = np.maximum(rule.rank_noise * inverse_norm, rule.noise * bounds.max(axis=0))

        variance, remainder = np.where(dependent, np.nan, variance), np.zeros(rss.shape)
        fitted, p = self.count >= rule.least_rows, d + k
        if rule.intercept:
            intercept = np.where(fitted, self._residuals_of_mean().high[d:], np.nan)
            remainder = self._remainder(intercept, coef)
            coef = np.concatenate([intercept[:, None], coef], axis=1)
            variance = np.vstack([at_zero, variance])
        noise = np.where(fitted & (df > 0), rss / df, np.nan)
        fields = {
            "n_rows": self.count,
            "rank": rank * fitted,
            "error": np.where(fitted, np.where(self.sound & (error < np.inf), error, np.inf), 0),
            "r2": np.where(fitted & (self.total != 0), 1 - rss / self.total, np.nan),
            "params": np.where(fitted, coef, np.nan),
            "remainder": remainder,
            "stderr": np.sqrt(noise[:, None] * variance),
            "rss": rss,
            "weight": self.weight,
            "inverse_norm": inverse_norm,
            "mean": self.moments.high[2 : 2 + p],
            "mean_error": self.moments.high[2 + p : 2 + 2 * p],
            "squares": squares,
            "triangle": triangle[np.tril_indices(d)],
        }
        columns = result_columns(d, k, rule.intercept, rule.level).items()
        return np.vstack([fields[name].reshape(s.stop - s.start, len(df)) for name, s in columns]).T
