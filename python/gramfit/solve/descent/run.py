"""Gradient descent: choosing the surface, the step and the stopping rule, then iterating."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from gramfit._checks import check_finite
from gramfit._limits import fits_in_memory
from gramfit._progress import progress_bar
from gramfit._types import DataLike, Floats, Ints, readonly
from gramfit.backends.protocol import (
    CONVERGED,
    DIVERGED,
    NESTEROV,
    RUNNING,
    Iterates,
    StepRule,
    StopRule,
)
from gramfit.backends.settings import note_size
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import Centring, Equations
from gramfit.moments.measure import measure, measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.descent.minibatch import Batching, MinibatchDescent
from gramfit.solve.descent.options import DescentOptions, is_auto
from gramfit.solve.descent.stopping import (
    Conditioning,
    error_goal,
    gradient_goals,
    gram_conditioning,
    row_conditioning,
)
from gramfit.solve.surface import GramSurface, RowSurface, Surface
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource

# Building the Gram matrix costs about one gradient pass for this many columns.
_COLUMNS_PER_PASS = 20
# What a run that may stop early is expected to take.
_LIKELY_EPOCHS = 100
# Lanczos finds the curvature to 1%, and from below.
_SAFETY = 1.05
# No stable run gets this much worse than it began, even with heavy momentum.
_BLOW_UP = 1e10
_MOST_STEPS_PER_CALL = 1024


@readonly
class Outcome:
    """Model i is rate i // k on target i % k."""

    centring: Centring
    iterates: Iterates
    losses: Floats  # (epochs, models)
    rates: Floats
    stable_rate: Callable[[], float]
    dependent: bool  # many coefficients give the least loss


def _start_of(start: DataLike, k: int, d: int) -> Floats:
    values = np.zeros(d) if start is None else np.atleast_1d(np.asarray(start, dtype=np.float64))
    if values.shape not in [(d,), (d, k)]:
        raise ValueError(
            f"start must have one coefficient for each of the {d} features; "
            f"got shape {values.shape}."
        )
    return np.array(np.broadcast_to(check_finite("start", values).T, (k, d)), order="C")


def _first_pass(
    source: MemorySource, options: DescentOptions, *, auto_rate: bool
) -> tuple[SampleMoments, Surface, Conditioning | None]:
    """The conditioning is found only if the run may stop early."""
    d = source.schema.n_features
    passes = min(options.max_epochs, _LIKELY_EPOCHS) if options.tol else options.max_epochs
    passes += 10 if auto_rate else 1
    by_gram = d <= min(source.n_rows, passes * _COLUMNS_PER_PASS) and fits_in_memory(d)
    moments = source.run(
        partial(measure if by_gram else measure_columns, advice=FILL_ADVICE), merge
    )
    check_moments(moments, source.schema, centred=options.intercept)
    note_size(moments.n_rows * d)
    if by_gram:
        equations = Equations.of(moments, intercept=options.intercept, alpha=options.alpha)
        conditioning = gram_conditioning(moments, equations, source) if options.tol else None
        return moments, GramSurface(equations), conditioning
    centring = Centring.of(moments, d, intercept=options.intercept, alpha=options.alpha)
    rows = RowSurface(source, centring)
    return moments, rows, row_conditioning(rows, source, moments, options) if options.tol else None


def _initial(
    surface: Surface, start: Floats, tol: float, targets: Ints
) -> tuple[Iterates, StopRule, Floats]:
    """The first iterates, the stopping rule, and the loss that a run should stay below."""
    k, d = start.shape
    points = np.vstack([np.zeros((k, d)), start]) if start.any() else start
    with np.errstate(all="ignore"):
        gradients, losses = surface.at(points, np.arange(len(points), dtype=np.int64) % k)
        sizes = ((gradients * surface.standard) ** 2).sum(axis=1)
    if not np.isfinite(losses).all():
        raise ValueError("start is so large that the loss overflows float64.")
    # Measuring against the gradient at zero lets a warm start stop at once.
    goals = tol**2 * np.where(sizes[:k] > 0, sizes[:k], sizes[-k:]) - (tol == 0)
    worst = np.maximum(losses[:k], losses[-k:])[targets]
    streak, status, epochs = np.zeros((3, len(targets)), dtype=np.int64)
    iterates = Iterates(
        start[targets], start[targets], gradients[-k:][targets], streak, status, epochs
    )
    return iterates, StopRule(surface.standard, goals[targets], _BLOW_UP * worst), worst


def _iterate(
    advance: Callable[[int], Floats], iterates: Iterates, options: DescentOptions
) -> Floats:
    stride = min(-(-options.max_epochs // 100), 16) if options.progress else _MOST_STEPS_PER_CALL
    losses, done = [], 0
    shown = progress_bar(options.max_epochs, "epoch", True) if options.progress else nullcontext()
    with shown as bar:
        while done < options.max_epochs and (iterates.status == RUNNING).any():
            losses.append(advance(min(stride, options.max_epochs - done)))
            done += len(losses[-1])
            if bar is not None:
                bar.update(len(losses[-1]))
    return np.concatenate(losses)[: iterates.epochs.max()]


def run_descent(source: MemorySource, rates: Floats | None, options: DescentOptions) -> Outcome:
    """Run each of the `rates`, or with None one that is found from the curvature."""
    k, d, auto_rate = source.schema.n_targets, source.schema.n_features, rates is None
    start = _start_of(options.start, k, d)
    moments, surface, conditioning = _first_pass(source, options, auto_rate=auto_rate)
    scale = surface.standard if options.standardize else np.ones(d)
    batching = None
    if options.batch_size is not None and options.batch_size < moments.n_rows:
        rng = np.random.default_rng(options.seed) if options.shuffle else None
        batching = Batching(source, options.batch_size, moments.weight / moments.n_rows, rng)

    def curvature(tolerance: float) -> float:
        whole = surface.curvature(scale, tolerance) or 1.0
        return batching.curvature(surface, scale, whole) if batching else whole

    momentum = 0.0 if is_auto(options.momentum) else float(options.momentum)
    accelerate = auto_rate and is_auto(options.momentum)

    def stable_rate() -> float:
        return 2 * (1 - momentum if batching else 1 + momentum) / curvature(1e-6)

    if rates is None:
        # Minibatches add noise in proportion to the rate, and momentum adds that noise up.
        rates = np.array([((1 - momentum) / 2 if batching else 1 / _SAFETY) / curvature(1e-2)])
    targets = np.tile(np.arange(k, dtype=np.int64), len(rates))
    iterates, stop, worst = _initial(surface, start, options.tol, targets)
    bounded = np.zeros(k, dtype=np.bool_)
    if conditioning:
        goals, bounded = gradient_goals(surface, moments, conditioning, options.tol, stop.goals[:k])
        stop = stop._replace(goals=goals[targets])
    step = StepRule(np.repeat(rates, k), scale**2, surface.penalty, momentum)

    if batching:
        exact_rule = not (auto_rate or options.standardize or options.intercept)
        mode = "plain" if exact_rule else "accelerated" if accelerate else "anchored"
        run = MinibatchDescent(surface, batching, mode, iterates).descend
    else:
        run, step = surface.descend, step._replace(momentum=NESTEROV if accelerate else momentum)
    losses = _iterate(partial(run, targets, step, stop, iterates), iterates, options)

    # A rate just past the limit has not blown up yet, but its loss has turned upward.
    running = iterates.status == RUNNING
    if not auto_rate and running.any():
        least = np.minimum(losses.min(axis=0), worst)
        rising = running & (losses[-1] > (2 * worst if batching else least + 1e-12 * worst))
        if rising.any():
            iterates.status[rising & (step.rates > stable_rate() * (1 + 1e-9))] = DIVERGED

    # Where no gradient shows that the fit is near, only a loss of zero does, and only if any
    # coefficients that give it will do.
    dependent = bool(conditioning and conditioning.dependent)
    last = losses[iterates.epochs - 1, range(len(worst))]
    shown = bounded[targets] | (dependent & (last <= error_goal(options.tol) ** 2 * worst))
    iterates.status[(iterates.status == CONVERGED) & ~shown] = RUNNING
    return Outcome(surface.centring, iterates, losses, rates, stable_rate, dependent)
