"""What every exact solver returns, and the warnings that they share."""

import math
from dataclasses import field

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._errors import AccuracyWarning, Message, RankWarning, list_names, warn
from gramfit._types import Flags, Floats, Ints, readonly
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring
from gramfit.solve.factor.triangular import Factor
from gramfit.sources.source import Schema

# The relative error that the coefficients stay within, and the goal that leaves a margin for it.
PROMISE = 1e-9
GOAL = PROMISE / 4
# Far enough past float64 for small coefficients, and an intercept that cancels, to be right too.
LAST_DIGIT = 1e-22
# Making a name for each of many columns would take longer than a sparse fit.
_MOST_NAMED = 12


@readonly
class LinearPredictor:
    """Predicts (x - centre) @ coef.T + level, which keeps its digits when x is far from zero."""

    coef: Floats  # (k, d)
    intercept: Floats  # (k,)
    centre: Floats  # (d,)
    level: Floats  # (k,)

    @classmethod
    def of(
        cls, centring: Centring, models: Doubled, targets: Ints | None = None
    ) -> "LinearPredictor":
        d = len(centring.spread)
        level = centring.origin[centring.targets if targets is None else targets]
        coef, centre = models.hi[:, :d].copy(), centring.origin[:d]
        # The intercept is level + models @ [-centre, 1]. A residual pass sums the high parts.
        factors, k = np.append(-centre, 1.0), len(coef)
        none, positions = doubled.widen(np.zeros((k, 2))), np.arange(1, k + 1)
        with np.errstate(over="ignore", invalid="ignore"):  # in the squares, which are not used
            sums, _ = current_backend().residual_sums(
                Rows(factors[:, None], models.hi.T, None), np.zeros(k + 1), none, positions
            )
        rest = doubled.exact_sum(level, np.einsum("ij,j->i", models.lo, factors))
        intercept = doubled.add(doubled.take(sums, np.s_[:, 0]), rest).hi
        return cls(coef, intercept, centre, level + models.hi[:, d])


@readonly
class Solution:
    """`factor`, `gram`, `rank` and `dependent` are None if the solver did not find them."""

    predictor: LinearPredictor
    rss: Floats  # (k,)
    solver: str
    factor: Factor | None = None  # of the Gram matrix, when there is no penalty
    gram: Floats | None = None  # kept when there is one, for rank and condition on first use
    rank: int | None = None
    dependent: Flags | None = None
    error: float = math.nan  # bounds that of the coefficients, in the terms of the promise
    factor_error: float = 0.0  # bounds the relative error of a variance that `factor` gives
    steps: Ints | None = None  # (k,): of the active-set method. They are not saved
    # A cache of `Basis.of_terms`, from a solver that knows classical errors to need no check.
    terms: Floats | None = field(default=None, compare=False)

    @classmethod
    def of_factor(
        cls,
        predictor: LinearPredictor,
        rss: Floats,
        solver: str,
        factor: Factor,
        error: float,
        factor_error: float,
    ) -> "Solution":
        """Of a fit with no penalty, whose factor gives the rank."""
        return cls(
            predictor,
            rss,
            solver,
            factor,
            rank=factor.rank,
            dependent=factor.dependent,
            error=error,
            factor_error=factor_error,
        )

    @classmethod
    def of_means(cls, mean: Floats, rss: Floats, error: float) -> "Solution":
        """With no features, the means are the fit."""
        none = np.empty(0)
        predictor = LinearPredictor(np.empty((len(mean), 0)), mean, none, mean)
        factor = Factor(none, none.astype(np.int64), np.empty((0, 0)), 0.0)
        return cls.of_factor(predictor, rss, "cholesky", factor, error, 0.0)


def names_of(schema: Schema, flagged: Flags) -> str:
    columns, labels = np.flatnonzero(flagged), schema.feature_names
    shown = [labels[j] if labels else f"x{j}" for j in columns[:_MOST_NAMED]]
    return list_names(shown + [""] * (len(columns) - len(shown)), _MOST_NAMED)


def warn_of_dependence(schema: Schema, dependent: Flags, rank: int | None) -> None:
    names = names_of(schema, dependent)
    extent = "" if rank is None else f" (rank {rank} of {schema.n_features})"
    if schema.absorb_names:
        warn(
            f"The absorbed effects of {list_names(schema.absorb_names)} explain the columns "
            f"{names}, alone or with one another{extent}, so their coefficients are not "
            "identified. Remove those columns, or absorb fewer sets.",
            RankWarning,
        )
        return
    warn(
        f"Columns {names} are constant or linearly dependent{extent}, so their coefficients are "
        "not identified. This is the fit of least norm. Remove redundant columns, or set alpha.",
        RankWarning,
    )


def digits_of(error: float) -> int:
    """How many digits a relative error leaves, of the 15 that float64 always holds."""
    return math.floor(-math.log10(max(error, 1e-15))) if error < 1 else 0


def warn_of_error(error: float, reason: str, subject: str = "the coefficients") -> None:
    warn(Message(f"Trust about {digits_of(error)} digits of {subject}: ", reason), AccuracyWarning)
