"""The options that every way of fitting shares."""

import functools
from collections.abc import Mapping, Sized
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gramfit._bounds import Bounds
from gramfit._checks import check_choice, check_count, check_flag, check_number
from gramfit._errors import InputError, Message, Option, advice
from gramfit._spellings import COVARIANCES, spelling_of

_RIDGE = (
    "the ridge penalty biases the coefficients, so the least-squares formulas do not hold. "
    "Fit with no penalty for inference."
)
_LASSO = (
    "an l1 penalty or a bound biases the coefficients, so the least-squares formulas do not hold. "
    "Fit with neither for inference."
)
_NO_FACTOR = (
    'solver "cg" never factors X, so it knows neither the rank nor the covariance. Fit with the '
    'solver "cholesky" or "pinv", on fewer columns if memory is short.'
)
_CLUSTER = Option("cov", "cluster")
_NEEDS_TIME = Message(" needs ", Option("time"), ": a number or a date for each row.")

NO_COVARIANCE = advice("the fit was made with {cov}. Fit again with {cov}.", None, "classical")


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `gramfit.fit`. Checked when made, before any data is read."""

    intercept: bool = True
    weight_kind: str = "precision"
    alpha: float = 0.0
    l1: float = 0.0
    bounds: Bounds | None = None
    standardize: bool = False  # the penalties are on coefficients times their columns' deviations
    solver: str = "auto"
    refine: bool | str = "auto"
    missing: str = "raise"
    cov: str | None = "classical"
    lags: int | None = None
    absorbed: bool = False  # effects are absorbed; their labels come with the rows

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Options":
        """Pick the options from the arguments of an entry point, as `locals()` gives them."""
        values = tuple(
            map(arguments.get, _NAMES, (*_DEFAULTS, arguments.get("absorb") is not None))
        )
        plain = _PLAIN_TYPES.issuperset(map(type, values))
        options = _checked(*values) if plain else _checked.__wrapped__(*values)
        given = arguments.get("clusters") is not None
        if given and not options.clustered:
            raise InputError(
                advice("{clusters} is only used with {cov}. Pass that too.", ..., "cluster")
            )
        if options.clustered and "clusters" in arguments and not given:
            cov = Option("cov", options.cov)
            raise InputError(cov, " needs ", Option("clusters"), ": a label for each row.")
        if arguments.get("time") is None:
            if options.cov == "DK":
                raise InputError(Option("cov", "DK"), _NEEDS_TIME)
            if arguments.get("unit") is not None:
                raise InputError(Option("unit"), _NEEDS_TIME)
        return options

    def __post_init__(self) -> None:
        object.__setattr__(self, "intercept", check_flag("intercept", self.intercept))
        object.__setattr__(self, "alpha", check_number("alpha", self.alpha) + 0.0)
        object.__setattr__(self, "l1", check_number("l1", self.l1) + 0.0)
        object.__setattr__(self, "bounds", Bounds.of(self.bounds))
        object.__setattr__(self, "standardize", check_flag("standardize", self.standardize))
        check_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        check_choice("solver", self.solver, ("auto", "cholesky", "pinv", "cg"))
        check_choice("missing", self.missing, ("raise", "drop"))
        if self.cov is not None and not (isinstance(self.cov, str) and self.cov in COVARIANCES):
            choices, meant = ", ".join(map(repr, COVARIANCES)), spelling_of(self.cov)
            hint = Message(" Write ", meant, ".") if meant else ""
            raise InputError(f"cov must be one of {choices} or None; got {self.cov!r}.", hint)
        if isinstance(self.refine, bool | np.bool_):
            object.__setattr__(self, "refine", bool(self.refine))
        elif self.refine != "auto":
            raise ValueError(f'refine must be "auto", True or False; got {self.refine!r}.')
        if self.lasso and self.solver != "auto":
            solver, other = Option("solver", self.solver), Option("l1" if self.l1 else "bounds")
            raise InputError(solver, " cannot fit ", other, ". Leave it out.")
        if self.absorbed and self.solver == "cg":
            raise InputError(Option("solver", "cg"), " cannot go with ", Option("absorb"), ".")
        if self.robust and (reason := self.why_no_inference(self.solver)):
            raise InputError(Option("cov", self.cov), " is not available: ", reason)
        self._check_covariance()

    def _check_covariance(self) -> None:
        cov, hac, lags = Option("cov", self.cov), Option("cov", "HAC"), Option("lags")
        if self.lags is not None:
            object.__setattr__(self, "lags", check_count("lags", self.lags, least=0))
            if self.cov not in ("HAC", "DK"):
                raise InputError(lags, " is only used with ", hac, " or ", Option("cov", "DK"), ".")
        elif cov == hac:
            raise InputError(hac, " needs ", lags, ": how many rows apart noise may be correlated.")
        if cov == hac and self.weight_kind == "frequency":
            kind = Option("weight_kind", "frequency")
            raise InputError(hac, " cannot go with ", kind, ": repeats have no place in time.")
        if self.absorbed and self.cov in ("HC2", "HC3"):
            reason = " needs each row's leverage, which absorbed effects hide. Use "
            raise InputError(cov, reason, Option("cov", "HC1"), " or clusters.")

    @property
    def robust(self) -> bool:
        return self.cov not in ("classical", None)

    @property
    def clustered(self) -> bool:
        return self.cov in ("cluster", "CR3")

    @property
    def lasso(self) -> bool:
        """Whether the fit is one for the active-set solver."""
        return bool(self.l1 or self.bounds or (self.standardize and self.alpha))

    @property
    def reads_again(self) -> bool:
        """Whether the fit is sure to take more than one pass."""
        return self.absorbed or self.robust or self.solver == "cg" or self.refine is True

    @property
    def drop(self) -> bool:
        return self.missing == "drop"

    def why_no_inference(self, solver: str) -> str | None:
        """Why a fit by this solver has no standard errors, if it has none."""
        if self.l1 or self.bounds:
            return _LASSO
        return _RIDGE if self.alpha else _NO_FACTOR if solver == "cg" else None

    def check_instruments(self) -> None:
        """Raise if an option cannot go with two-stage least squares."""
        for name, refused, reason in (
            ("alpha", self.alpha, "a penalty would bias both stages."),
            ("l1", self.l1, "a penalty would bias both stages."),
            ("bounds", self.bounds, "two-stage least squares has no bounds."),
            ("solver", self.solver != "auto", "each stage chooses its solver."),
            ("cov", self.cov in ("HC2", "HC3"), 'a row has no one leverage. Use "HC1".'),
        ):
            if refused:
                option = Option(name) if name == "bounds" else Option(name, getattr(self, name))
                raise InputError(option, " cannot go with instruments: ", reason)

    def check_labels(self, clusters: Sized, *, timed: bool) -> None:
        """Raise if the covariance cannot go with these sets of clusters, or with no times."""
        if self.cov == "CR3" and len(clusters) > 1:
            fault = " leaves out the clusters of one set; got two. For two-way clusters, use "
            raise InputError(Option("cov", self.cov), fault, _CLUSTER, ".")
        if self.absorbed and self.cov == "HAC" and not timed:
            fault = "{cov} beside absorbed effects would pair rows by their order, across units. "
            raise InputError(advice(fault + "Give {time}, and for a panel {unit} too.", "HAC"))

    def check_one_pass(self, reason: str) -> None:
        """Raise if an option needs a second reading. `reason` says why there is none."""
        for option, asked in (
            (Option("absorb"), self.absorbed),
            (Option("solver", self.solver), self.solver == "cg"),
            (Option("refine", self.refine), self.refine is True),
            (Option("cov", self.cov), self.robust),
        ):
            if asked:
                raise InputError(option, " reads the rows again, and ", reason)


_NAMES = [field.name for field in fields(Options)]
_DEFAULTS = [field.default for field in fields(Options)[:-1]]  # all but `absorbed`
_PLAIN_TYPES = frozenset((bool, int, float, str, type(None)))


@functools.lru_cache(maxsize=32, typed=True)
def _checked(*values: Any) -> Options:
    """A loop of small fits checks its options once. -0.0 is the same key as 0.0, and becomes it."""
    return Options(**dict(zip(_NAMES, values, strict=True)))
