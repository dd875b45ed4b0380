"""The accuracy ladder. A fit climbs only as far as its error estimate says that it must.

1. Factor the moments of one pass. If the Gram matrix has lost too much, whiten: see `rank`,
   and for sparse columns or unequal units `unwhitened`.
2. Refine against the data, in double-double: see `refine`.
3. Share coefficients among dependent columns: see `dependent`.
"""

import numpy as np

from gramfit._errors import Message, advice, list_names
from gramfit._options import Options
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Equations, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.contrasts import Contrasts
from gramfit.solve.exact.dependent import (
    are_dependent,
    goal_before_sharing,
    is_unresolved,
    least_norm_estimate,
    refine_expansion,
    sharing_error,
    with_rss_of_shared,
    zeros_matter,
)
from gramfit.solve.exact.large_means import check_means, solve_about_means
from gramfit.solve.exact.light_rows import check_light_rows
from gramfit.solve.exact.refine import Estimate, models_of, refine_cheaply
from gramfit.solve.exact.rounded_ridge import without_rounding
from gramfit.solve.exact.unwhitened import factor_of_rows
from gramfit.solve.factor.rank import MOST_CONTRACTION, Factored, rounding_distances
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import (
    GOAL,
    LAST_DIGIT,
    PROMISE,
    LinearPredictor,
    Solution,
    warn_of_dependence,
    warn_of_error,
)
from gramfit.sources.source import Schema, Source

# Up to this many numbers, refining to the last digit costs less than the call's own overhead.
_SMALL = 1 << 15
# A fit to the last digit needs a better factor, since its standard errors come from that.
MOST_FINE_CONTRACTION = 1e-10
_ONE_PASS = (
    "one pass over the data cannot give more. With refine left on and data that can be read "
    "again (arrays, files, or a list or function of batches), gramfit corrects this."
)
_TINY_ALPHA = "they are nearly dependent, and alpha is too small beside them to help. Raise it."
_LARGE_MEANS = "their means are so large that they hide their differences. Fit an intercept."
_NEAR = "the columns are too nearly dependent."


def is_small(n_rows: int, schema: Schema) -> bool:
    return n_rows * schema.n_features * schema.n_targets <= _SMALL


def _first_estimate(
    equations: Equations, factored: Factored, solver: str, contrasts: Contrasts | None
) -> Estimate:
    """Solve from the factor alone. See "One pass" in docs/derivations.md."""
    centring, factor, targets = equations.centring, factored.factor, equations.centring.targets
    coef = factor.backward(factored.whitened_rhs)
    if solver == "pinv" and factor.rank and factored.contraction < GOAL and not factored.whitened:
        backend, scale = current_backend(), factor.scale[factor.kept]
        inverse = backend.pinv(backend.cross_product(factor.lower.T, factor.lower.T), EPS)
        rhs = equations.rhs[:, factor.kept] / scale
        coef[:, factor.kept] = backend.cross_product(rhs.T, inverse) / scale
    inverse_norm, rounding = factor.inverse_norm, np.zeros(len(coef))
    if contrasts:
        inverse_norm, solved, coef = contrasts.inverse_norm(factor), coef, contrasts.project(coef)
        rounding = equations.noise * inverse_norm * row_norms((solved - coef) * factor.scale)
        rounding += contrasts.rounding(solved, factor.scale)
    total = centring.squares[targets]
    rss = total - row_norms(factored.whitened_rhs) ** 2
    rss = np.maximum(rss - (centring.alpha * coef * coef).sum(axis=1), 0)
    share = float((centring.spread / factor.scale).max())
    longest = float((np.sqrt(centring.squares[: len(factor.scale)]) / factor.scale).max())
    size, y_norm = row_norms(coef * factor.scale), np.sqrt(total)
    error = share * (equations.noise * inverse_norm * (size + longest * y_norm) + rounding)
    slope = size + y_norm
    if centring.alpha:
        slope += 2 * row_norms(factor.solve(centring.alpha * coef) * factor.scale)
    rss_error = equations.noise * (size + y_norm) * slope
    return Estimate.of(centring, targets, models_of(centring, coef, targets), rss, error, rss_error)


def _doubt_of_rank(equations: Equations, factored: Factored) -> str | None:
    """Why the dropped columns might be independent after all, if they might."""
    centring, factor = equations.centring, factored.factor
    if equations.has_full_row_rank(factor.rank) and not centring.alpha:
        return None
    if factored.unverified:
        return f"they may only be nearly dependent, and {_ONE_PASS}"
    if factored.distance <= factored.resolution + rounding_distances(centring, factor).max():
        return None
    return (
        f"they differ from dependence by {factored.distance:.0e} of their spread, which is more "
        "than rounding but too little to fit. Remove or rescale some of them."
    )


def _check_dropped(
    moments: SampleMoments,
    equations: Equations,
    factored: Factored,
    source: Source | None,
    options: Options,
) -> tuple[Factored, float, str | None]:
    """Check the dependences against the rows, where that could change the fit.

    Also returns the error that sharing coefficients may add, and any reason to doubt the rank.
    """
    centring, rank = equations.centring, factored.factor.rank
    sharing, doubt = sharing_error(equations, factored), _doubt_of_rank(equations, factored)
    if source is None:
        return factored, sharing, doubt
    if not factored.checked and (
        sharing > GOAL
        or options.refine is True
        or is_unresolved(centring, factored)
        or zeros_matter(factored)
    ):
        (factored, distances), sharing = refine_expansion(source, centring, factored), 0.0
        if not are_dependent(centring, factored, distances):
            doubt = _TINY_ALPHA if options.alpha else _LARGE_MEANS
    settled = doubt or options.alpha or equations.has_full_row_rank(rank)
    if not settled:
        check_light_rows(moments, source, rank, intercept=options.intercept)
    return factored, sharing, doubt


def _no_cholesky_factor(schema: Schema, factor: Factor) -> np.linalg.LinAlgError:
    names = list_names([schema.labels()[j] for j in np.flatnonzero(factor.dependent)])
    fault = f"Columns {names} are constant or linearly dependent, so there is no Cholesky factor. "
    way_out = advice('Remove redundant columns, or use {solver} or "pinv".', "auto")
    return np.linalg.LinAlgError(Message(fault, way_out))


def climb(
    moments: SampleMoments, schema: Schema, source: Source | None, options: Options
) -> Solution:
    """Solve from the moments of a first pass, reading `source` again only if that is needed."""
    equations = Equations.of(moments, intercept=options.intercept, alpha=options.alpha)
    centring, d = equations.centring, schema.n_features
    if source is not None and not (source.rereadable and options.refine):
        source = None
    fine = options.refine is True or is_small(moments.n_rows, schema)

    most = MOST_FINE_CONTRACTION if fine else MOST_CONTRACTION
    factored = factor_of_rows(moments, equations, source, most)
    deficient = factored.factor.rank < d and not options.alpha
    if deficient and options.solver == "cholesky":
        raise _no_cholesky_factor(schema, factored.factor)

    goal, sharing, doubt = LAST_DIGIT if fine else GOAL, 0.0, None
    if dropped := len(factored.factor.dropped):
        factored, sharing, doubt = _check_dropped(moments, equations, factored, source, options)
        goal = min(goal, goal_before_sharing(equations, factored.factor))

    plain = not (fine or dropped or factored.whitened)
    contrasts = Contrasts.of(source, centring) if source and plain else None
    estimate = _first_estimate(equations, factored, options.solver, contrasts)
    if source and (fine or not estimate.meets_goal(goal)):
        coef, rss = estimate.coef, estimate.rss
        estimate = refine_cheaply(source, centring, factored, coef, rss, equations.noise, goal)

    factor = factored.factor
    if dropped:
        # If the rank is limited only by the rows, every entry of the expansion is real, however
        # small. Otherwise the dependence is structural, and pruned entries are exact zeros.
        unseen = factored.unseen * equations.has_full_row_rank(factor.rank)
        estimate = least_norm_estimate(centring, factor, estimate, unseen)
        if factor.slack is not None:
            estimate = with_rss_of_shared(equations, factor, estimate, source)
    if options.alpha:
        estimate = without_rounding(moments, centring, factor, estimate, source)
    models, error = estimate.models, 1.0 if doubt else max(float(estimate.error.max()), sharing)
    if options.alpha and not options.intercept and not error <= PROMISE:
        other = solve_about_means(moments, source, options.alpha)
        if other and other.error.max() < error:
            estimate, error, doubt = other, float(other.error.max()), None
            models = models_of(centring, other.coef, centring.targets)
    if source:
        check_means(schema, centring, factor.dependent, error)

    if deficient:
        warn_of_dependence(schema, factor.dependent, factor.rank)
    if doubt:
        warn_of_error(error, doubt, "the coefficients of the dependent columns")
    elif not error <= PROMISE:
        warn_of_error(error, _NEAR if source else _ONE_PASS)
    else:
        estimate.warn_of_rss(centring, _NEAR if source else _ONE_PASS)

    solver = "cholesky-qr" if factored.whitened else "cholesky"
    if deficient or options.solver == "pinv":
        solver = "pinv"
    predictor = LinearPredictor.of(centring, models)
    if options.alpha:
        return Solution(predictor, estimate.rss, solver, gram=equations.gram, error=error)
    loss = equations.noise + factor.solve_error if factored.whitened else factored.contraction
    return Solution.of_factor(predictor, estimate.rss, solver, factor, error, loss)
