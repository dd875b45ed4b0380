"""Answers to the ways in which other libraries ask for a covariance."""

import functools
from collections.abc import Callable, Container, Mapping
from inspect import signature
from typing import Any, ParamSpec, TypeVar

from gramfit._errors import Option

P = ParamSpec("P")
T = TypeVar("T")

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR3", "HAC", "DK")
_VALUES: dict[str, str | None] = {
    **{name.lower(): name for name in COVARIANCES},
    **dict.fromkeys(("nonrobust", "unadjusted", "homoskedastic", "iid"), "classical"),
    **dict.fromkeys(("robust", "hetero", "heteroskedastic"), "HC1"),
    **dict.fromkeys(("clustered", "clusters", "crv1"), "cluster"),
    **dict.fromkeys(("crv3", "cv3", "jackknife"), "CR3"),
    **dict.fromkeys(("nw", "newey", "newey-west", "newey_west", "neweywest"), "HAC"),
    **dict.fromkeys(("driscoll-kraay", "driscoll_kraay"), "DK"),
    "none": None,
}
_KINDS = ("cov_type", "vcov", "vce")
_LABELS = ("cov_kwds", "groups", "cluster", "clusters")
_LAGS = ("maxlags", "nlags", "lag")
_EFFECTS = ("fixef", "fe", "fixed_effects", "entity_effects", "time_effects")
_KEYWORDS = frozenset((*_KINDS, *_LABELS, *_LAGS, *_EFFECTS, "use_t"))


def spelling_of(cov: object) -> Option | None:
    """Our way to ask for this covariance, if we have it."""
    name = str(cov).lower()
    return Option("cov", _VALUES[name]) if isinstance(cov, str) and name in _VALUES else None


def check_keywords(function: str, given: Mapping[str, Any], parameters: Container[str]) -> None:
    """Raise for a keyword that is not among the `parameters`, if we know what it meant."""
    if not (foreign := [name for name in given if name in _KEYWORDS and name not in parameters]):
        return
    kind = next((spelling_of(given[name]) for name in foreign if name in _KINDS), None)
    nested = [key for name in foreign if isinstance(given[name], Mapping) for key in given[name]]
    if foreign[0] in _EFFECTS:
        advice = "Write absorb=..., with a set of labels for each kind of effect."
    elif kind == Option("cov", "DK"):
        advice = 'Write cov="DK", time=...'
    elif kind == Option("cov", "HAC") or any(name in _LAGS for name in foreign + nested):
        advice = 'Write cov="HAC", lags=...'
    elif kind == Option("cov", "CR3") or "CRV3" in nested:
        advice = 'Write cov="CR3", clusters=..., with a label for each row.'
    elif (
        kind == Option("cov", "cluster")
        or "CRV1" in nested
        or (kind is None and foreign[0] in _LABELS)
    ):
        advice = 'Write cov="cluster", clusters=..., with a label for each row.'
        if function == "fit_batches":
            advice = 'Give fit_batches cov="cluster", and batches of (X, y, weights, clusters).'
    elif kind:
        advice = f"Write {kind}."
    elif foreign == ["use_t"]:
        advice = "Leave it out: tests always use Student's t."
    else:
        advice = f"Write cov=, with one of {', '.join(map(repr, COVARIANCES))}."
    if foreign == ["groups"]:
        advice = f"For a fit in each group, call gramfit.fit_groups. For clusters: {advice}"
    raise TypeError(f"{function}() has no argument {foreign[0]!r}. {advice}")


def answers_spellings(function: Callable[P, T]) -> Callable[P, T]:
    """Add `check_keywords`. Unlike **options, this leaves the signature as it is written."""
    parameters = signature(function).parameters

    @functools.wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        if keywords:
            check_keywords(function.__qualname__, keywords, parameters)
        return function(*args, **keywords)

    return checked
