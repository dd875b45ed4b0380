"""Answers to the ways in which other libraries ask for a covariance."""

import functools
from collections.abc import Callable, Mapping
from inspect import signature
from typing import ParamSpec, TypeVar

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
_COMPANIONS = {"cluster": "clusters", "CR3": "clusters", "HAC": "lags", "DK": "time"}
_KINDS = ("cov_type", "vcov", "vce")
# Other keywords of theirs, and what to do instead.
_ANSWERS = {
    **dict.fromkeys(("cov_kwds", "cluster", "clusters"), 'Write cov="cluster", clusters=...'),
    **dict.fromkeys(("maxlags", "nlags", "lag"), 'Write cov="HAC", lags=...'),
    **dict.fromkeys(("fixef", "fe", "fixed_effects"), "Write absorb=..."),
    **dict.fromkeys(("entity_effects", "time_effects"), "Write absorb=..."),
    "groups": 'Call gramfit.fit_groups, or for clusters write cov="cluster", clusters=...',
    "use_t": "Leave it out: tests always use Student's t.",
}


def spelling_of(cov: object) -> Option | None:
    """Our way to ask for this covariance, if we have it."""
    name = str(cov).lower()
    return Option("cov", _VALUES[name]) if isinstance(cov, str) and name in _VALUES else None


def _answer(kind: object) -> str:
    # pyfixest writes {"CRV1": "firm"}.
    if not (meant := spelling_of(next(iter(kind), None) if isinstance(kind, Mapping) else kind)):
        return f"Write cov=, with one of {', '.join(map(repr, COVARIANCES))}."
    companion = _COMPANIONS.get(str(meant.value))
    return f"Write {meant}, {companion}=..." if companion else f"Write {meant}."


def answers_spellings(function: Callable[P, T]) -> Callable[P, T]:
    """Answer the keywords of other libraries. Unlike **options, this keeps the signature."""
    foreign = {*_KINDS, *_ANSWERS}.difference(signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        if foreign.isdisjoint(keywords):
            return function(*args, **keywords)
        name = min(foreign.intersection(keywords), key=[*_KINDS, *_ANSWERS].index)
        answer = _answer(keywords[name]) if name in _KINDS else _ANSWERS[name]
        raise TypeError(f"{function.__qualname__}() has no argument {name!r}. {answer}")

    return checked
