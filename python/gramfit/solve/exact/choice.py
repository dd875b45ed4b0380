"""The choice of exact solver for a Source. The rarer ones load on first use."""

from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._errors import advice
from gramfit._limits import check_memory, fits_in_memory
from gramfit._options import Options
from gramfit.backends.settings import note_size
from gramfit.data.source import Schema, Source
from gramfit.moments.checks import check_state
from gramfit.moments.equations import rounding_noise
from gramfit.moments.measure import measure, measure_columns
from gramfit.moments.state import State, merge
from gramfit.solve.exact.costs import affordable_steps
from gramfit.solve.exact.ladder import climb
from gramfit.solve.exact.single import measure_if_easy, solve_single
from gramfit.solve.exact.small import solve_small
from gramfit.solve.solution import Solution

WAY_OUT = advice("Fit with {solver}, or use gramfit.descend: neither needs such a matrix.", "cg")
# Up to this width the d by d form is quick whatever the rows, and it tells more about the columns.
WIDEST_ALWAYS_SQUARE = 512


def _accept(state: State, schema: Schema, options: Options) -> State:
    check_state(state, schema, centred=options.intercept)
    note_size(state.n_rows * schema.n_features)
    return state


def solve_state(state: State, schema: Schema, source: Source | None, options: Options) -> Solution:
    """Solve from moments that are already known. `source` holds their rows, if they are at hand."""
    state = _accept(state, schema, options)
    if not schema.n_features:
        rss = state.squares_about(mean=True)
        noise = rounding_noise(state.n_rows, 1, state.merges)
        return Solution.of_means(state.mean + state.mean_error, rss, noise)
    if options.lasso:
        from gramfit.solve.lasso.problem import LassoProblem

        return LassoProblem(state, schema, source, options).solve()
    return climb(state, schema, source, options)


def _solve_lasso(
    source: Source, options: Options, columns: State | None, *, wide: bool
) -> tuple[State, Solution]:
    from gramfit.solve.lasso.penalty import limits_of

    limits_of(source.schema, options)  # to refuse them before a row is read
    d = source.schema.n_features
    if source.rereadable and (wide or not fits_in_memory(d)):
        state = columns or source.run(measure_columns, merge)
    else:
        check_memory(d, "Pass rows that can be read again, which need no such matrix.")
        state = source.run_first(measure, merge)
    return state, solve_state(state, source.schema, source, options)


def _trial_steps(source: Source, options: Options, *, wide: bool) -> int:
    """How long to try conjugate gradients on sparse X, if no standard errors need a matrix."""
    n, d = source.n_rows, source.schema.n_features
    if d <= WIDEST_ALWAYS_SQUARE or options.solver != "auto" or not options.refine or not n:
        return 0
    if not ((wide or options.alpha or options.cov is None) and fits_in_memory(n if wide else d)):
        return 0
    block = source.whole() if source.is_mixed() else None
    return 0 if block is None else affordable_steps(block.x)


def _takes_dual(n_rows: int, options: Options) -> bool:
    """Whether a wide X gets the n by n form. Raises if it must, and cannot."""
    if options.solver == "cholesky" and not options.alpha:
        raise np.linalg.LinAlgError(
            "X has more columns than rows, so they are linearly dependent and there is no "
            'Cholesky factor. Set alpha, or use solver="auto" or "pinv".'
        )
    if options.solver == "auto":
        return fits_in_memory(n_rows)
    check_memory(n_rows, WAY_OUT)
    return True


def _solve_without_gram(
    source: Source, options: Options, columns: State | None, *, wide: bool
) -> tuple[State, Solution] | None:
    """By the solvers that start from means and squares. None if none applies, or all give up."""
    d, solver = source.schema.n_features, options.solver
    steps = _trial_steps(source, options, wide=wide)
    dual = wide and _takes_dual(source.n_rows or 0, options)
    cg = solver == "cg" or (solver == "auto" and source.rereadable and not fits_in_memory(d))
    if not (steps or dual or cg):
        return None
    from gramfit.solve.exact.cg import solve_by_cg, try_cg
    from gramfit.solve.exact.wide import solve_wide

    state = _accept(columns or source.run(measure_columns, merge), source.schema, options)
    if steps and (solution := try_cg(state, source, options, steps)):
        return state, solution
    if dual and (solution := solve_wide(state, source, options)):
        return state, solution
    return (state, solve_by_cg(state, source, options)) if cg else None


def solve_source(
    source: Source, options: Options, columns: State | None = None
) -> tuple[State, Solution]:
    """`columns` saves a pass, if `measure_columns` has already been run."""
    d = source.schema.n_features
    wide = d > max(source.n_rows or d, WIDEST_ALWAYS_SQUARE) and options.solver != "cg"
    if not d:
        state = source.run(measure_columns, merge)
        return state, solve_state(state, source.schema, source, options)
    if options.lasso:
        return _solve_lasso(source, options, columns, wide=wide)
    if solved := _solve_without_gram(source, options, columns, wide=wide):
        return solved
    check_memory(d, WAY_OUT)
    if solved := solve_small(source, options):
        return solved
    if (rough := measure_if_easy(source, options)) and (
        solution := solve_single(_accept(rough, source.schema, options), source, options)
    ):
        return replace(rough, cross=rough.cross[:, :0]), solution
    only_pass = not (source.rereadable and options.refine)
    state = source.run_first(partial(measure, scan=only_pass), merge)
    return state, solve_state(state, source.schema, source, options)
