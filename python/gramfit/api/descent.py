"""`descend` and `sweep`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gramfit._checks import check_number
from gramfit._errors import ConvergenceWarning, DivergenceError, InputTypeError, RankWarning, warn
from gramfit._types import DataLike, Floats
from gramfit.backends.protocol import CONVERGED, DIVERGED
from gramfit.results.descent import Descent
from gramfit.solve.descent.options import DescentOptions, is_auto
from gramfit.solve.descent.run import Outcome, run_descent
from gramfit.solve.exact.refine import models_of
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.memory import MemorySource
from gramfit.sources.opening import is_lazy
from gramfit.sources.source import Schema


def check_rates(lrs: Iterable[float]) -> Floats:
    if isinstance(lrs, str) or not isinstance(lrs, Iterable):
        raise TypeError(f"lrs must be a list of learning rates; got {lrs!r}.")
    rates = np.array([check_number("Each of lrs", lr, positive=True) for lr in lrs])
    if not len(rates):
        raise ValueError("lrs must have at least one learning rate.")
    return rates


def _result(outcome: Outcome, schema: Schema, index: int) -> Descent:
    d, k, centring = schema.n_features, schema.n_targets, outcome.centring
    runs, iterates = slice(index * k, (index + 1) * k), outcome.iterates
    coef, status, epochs = (
        iterates.coef[runs],
        iterates.status[runs],
        int(iterates.epochs[runs].max()),
    )
    diverged = bool((status == DIVERGED).any())
    if diverged and not (np.abs(coef) < 1e100).all():
        predictor = LinearPredictor(coef, np.full(k, np.nan), np.zeros(d), np.full(k, np.nan))
    else:
        predictor = LinearPredictor.of(centring, models_of(centring, coef, centring.targets))
    losses, converged = outcome.losses[:epochs, runs].T.copy(), bool((status == CONVERGED).all())
    return Descent(
        float(outcome.rates[index]), epochs, converged, diverged, losses, predictor, schema
    )


class Wording(NamedTuple):
    """How a front end names things in its warnings."""

    category: type[Warning] = ConvergenceWarning
    max_epochs: str = "max_epochs"
    exact: str = "gramfit.fit"


def _warn(outcome: Outcome, runs: list[Descent], options: DescentOptions, words: Wording) -> None:
    if outcome.dependent:
        warn(
            "The columns are linearly dependent, so their coefficients are not identified, and "
            f"descent need not find those of least norm. Set alpha, or use {words.exact}.",
            RankWarning,
        )
    unfinished = [run for run in runs if options.tol and not (run.converged or run.diverged)]
    if spent := [f"{run.lr:.3g}" for run in unfinished if run.epochs == options.max_epochs]:
        warn(
            f"Descent did not reach tol={options.tol:g} in {options.max_epochs} epochs at lr="
            f"{', '.join(spent)}. Raise {words.max_epochs}, or use {words.exact} for the exact "
            "answer.",
            words.category,
        )
    if len(spent) < len(unfinished):
        warn(
            "Descent stopped where the gradient is small, but it may be far from the fit: the "
            f"columns are too nearly dependent to tell. Raise alpha, or use {words.exact}.",
            words.category,
        )


def descend_source(
    source: MemorySource, lr: float | str, options: DescentOptions, words: Wording
) -> Descent:
    rates = None if is_auto(lr) else np.array([check_number("lr", lr, positive=True)])
    outcome = run_descent(source, rates, options)
    if (result := _result(outcome, source.schema, 0)).diverged:
        limit = outcome.stable_rate()
        raise DivergenceError(
            f"Descent diverged at lr={result.lr:g}. The largest stable rate here is about "
            f'{limit:.4g}. Use a smaller one, or lr="auto".',
            limit,
        )
    _warn(outcome, [result], options, words)
    return result


def _open(X: DataLike, y: DataLike, weights: DataLike) -> MemorySource:
    # A Dask array, which alone has chunks, is computed as any array-like would be.
    if is_lazy(X) and not hasattr(type(X), "chunks"):
        raise InputTypeError(
            "X is a lazy table, and descent needs its rows in memory. Load them as arrays or a "
            "frame, or use gramfit.fit, which reads any table."
        )
    return MemorySource(X, y, weights)


def descend(
    X: DataLike,
    y: DataLike,
    *,
    lr: float | str = "auto",
    momentum: float | str = "auto",
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int | None = 0,
    max_epochs: int = 1000,
    tol: float = 1e-8,
    start: DataLike = None,
    standardize: bool = True,
    intercept: bool = True,
    weights: DataLike = None,
    alpha: float = 0.0,
    progress: bool = False,
) -> Descent:
    """Minimise what `gramfit.fit` does, by gradient descent on the mean of r**2 / 2.

    Parameters
    ----------
    X, y, intercept, weights, alpha
        As for `gramfit.fit`. With an intercept, descent runs on centred data.
    lr : float or "auto"
        "auto" finds the step from the curvature. With `standardize`, a rate applies to the
        standardised problem. A rate that is too large raises `DivergenceError`.
    momentum : float or "auto"
        A number is the heavy ball's. "auto" accelerates only when `lr` is "auto".
    batch_size : int, optional
        Rows for each step; all of them by default.
    shuffle, seed
        The order of the batches.
    max_epochs, tol
        Stop once the standardised gradient is `tol` times its size at zero, and small enough to
        show that the coefficients are within 100 * `tol` of the fit. A run that cannot show this
        warns, unless `tol` is 0.
    start : (d,) or (d, k), optional
        Coefficients to start from, in the units of X.
    progress : bool
        Show a bar on stderr.
    """
    options = DescentOptions.of(locals())
    return descend_source(_open(X, y, weights), lr, options, Wording())


def sweep(X: DataLike, y: DataLike, lrs: Iterable[float], **options: Any) -> list[Descent]:
    """Run `descend` at each learning rate, in the same passes.

    A rate that diverges is flagged in its result, and raises nothing.
    """
    rates, source = check_rates(lrs), _open(X, y, options.pop("weights", None))
    outcome = run_descent(source, rates, checked := DescentOptions(**options))
    runs = [_result(outcome, source.schema, i) for i in range(len(rates))]
    _warn(outcome, runs, checked, Wording())
    return runs
