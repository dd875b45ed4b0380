"""The plan of a fit: from its shape and options, the exact solvers to try in order.

A solver either returns a Solution or gives way to the next. The last of a plan never gives way.
The rarer ones load on first use.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._errors import advice
from gramfit._limits import check_memory, fits_in_memory
from gramfit._options import Options
from gramfit.backends.settings import note_size
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import rounding_noise
from gramfit.moments.measure import measure, measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.exact.costs import affordable_steps, single_passes, steps_on_rows
from gramfit.solve.exact.ladder import climb, is_small
from gramfit.solve.exact.single import measure_if_easy, solve_single
from gramfit.solve.exact.small import solve_small
from gramfit.solve.solution import Solution, warn_of_dependence
from gramfit.sources.source import Schema, Source

WAY_OUT = advice("Fit with {solver}, or use gramfit.descend: neither needs such a matrix.", "cg")
# Up to this width the d by d form is quick whatever the rows, and it tells more about the columns.
WIDEST_ALWAYS_SQUARE = 512
# But past this, finding the rank of wide data that way takes many times as long as the fit.
_WIDEST_QUICK_RANK = 128

Solved = tuple[SampleMoments, Solution]


def _accept(moments: SampleMoments, schema: Schema, options: Options) -> SampleMoments:
    check_moments(moments, schema, centred=options.intercept)
    note_size(moments.n_rows * schema.n_features)
    return moments


def solve_moments(
    moments: SampleMoments, schema: Schema, source: Source | None, options: Options
) -> Solution:
    """Solve from moments that are already known. `source` holds their rows, if they are at hand."""
    moments = _accept(moments, schema, options)
    if not schema.n_features:
        rss = moments.squares_about(mean=True)
        noise = rounding_noise(moments.n_rows, 1, moments.merges)
        return Solution.of_means(moments.mean + moments.mean_error, rss, noise)
    if options.lasso:
        from gramfit.solve.lasso.problem import LassoProblem

        return LassoProblem(moments, schema, source, options).solve()
    return climb(moments, schema, source, options)


class Solvers:
    """The exact solvers, on one Source. Those that need no Gram matrix share a first pass."""

    def __init__(self, source: Source, options: Options, columns: SampleMoments | None) -> None:
        self._source, self._options, self._measured = source, options, columns
        self._passes = source.passes  # before this fit

    def _columns(self) -> SampleMoments:
        self._measured = self._measured or self._source.run(measure_columns, merge)
        return _accept(self._measured, self._source.schema, self._options)

    def _from_moments(self, moments: SampleMoments) -> Solved:
        return moments, solve_moments(moments, self._source.schema, self._source, self._options)

    def columns(self) -> Solved:
        """From means and squares alone: the lasso's working sets, or a fit with no features."""
        return self._from_moments(self._columns())

    def gram(self) -> Solved:
        """From the Gram matrix in float64: the ladder, or the lasso's active sets."""
        source, options = self._source, self._options
        again = "Pass rows that can be read again, which need no such matrix."
        check_memory(source.schema.n_features, again if options.lasso else WAY_OUT)
        only_pass = not (source.rereadable and options.refine)
        return self._from_moments(source.run_first(partial(measure, scan=only_pass), merge))

    def small(self) -> Solved | None:
        return solve_small(self._source, self._options)

    def single(self) -> Solved | None:
        source, options = self._source, self._options
        if not (rough := measure_if_easy(source, options)):
            return None
        solution = solve_single(_accept(rough, source.schema, options), source, options)
        return (replace(rough, cross=rough.cross[:, :0]), solution) if solution else None

    def _on_rows(
        self, solve: Callable[[SampleMoments, Source, Options], Solution | None]
    ) -> Solved | None:
        """A solver of the n by n form, which need not see empty columns."""
        from gramfit.solve.exact.stored_columns import StoredColumns

        source, options = self._source, self._options
        stored = None if self._measured else StoredColumns.of(source)
        try:
            moments = Solvers(stored, options, None)._columns() if stored else self._columns()
        except ValueError:
            if stored:
                self._columns()  # raises it again, with the column's true name
            raise
        if (solution := solve(moments, stored or source, options)) is None:
            return None
        if stored:
            moments, solution = stored.widen(moments, solution)
        if not options.alpha and solution.dependent is not None:
            warn_of_dependence(source.schema, solution.dependent, solution.rank)
        return moments, solution

    def dual(self) -> Solved | None:
        from gramfit.solve.exact.wide import solve_wide

        return self._on_rows(solve_wide)

    def dual_of_full_rank(self) -> Solved | None:
        """Dependent rows leave degrees of freedom, and standard errors need the d by d form."""
        from gramfit.solve.exact.wide import solve_wide

        return self._on_rows(partial(solve_wide, full_rank=True))

    def dual_cg(self) -> Solved | None:
        from gramfit.solve.exact.dual_cg import try_dual_cg

        return self._on_rows(
            partial(try_dual_cg, steps=steps_on_rows(self._source, self._options.alpha))
        )

    def trial_cg(self) -> Solved | None:
        from gramfit.solve.exact.cg import try_cg

        # If steps on the rows were too slow, these would be too: they have the same spectrum.
        if (steps := affordable_steps(self._source) - self._source.passes + self._passes) <= 0:
            return None
        solution = try_cg(moments := self._columns(), self._source, self._options, steps)
        return (moments, solution) if solution else None

    def cg(self) -> Solved:
        from gramfit.solve.exact.cg import solve_by_cg

        return (moments := self._columns()), solve_by_cg(moments, self._source, self._options)


Plan = list[Callable[[Solvers], Solved | None]]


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


def plan_of(source: Source, options: Options) -> Plan:
    n, d, solver = source.n_rows or 0, source.schema.n_features, options.solver
    wide = d > max(n or d, WIDEST_ALWAYS_SQUARE)
    too_wide = source.rereadable and not fits_in_memory(d)
    if not d or options.lasso:
        return [Solvers.columns if not d or wide or too_wide else Solvers.gram]
    if solver == "cg":
        return [Solvers.cg]

    plan: Plan = []
    needs_factor = not (wide or options.alpha or options.cov is None)  # for standard errors
    may_iterate = solver == "auto" and options.refine and d > WIDEST_ALWAYS_SQUARE and n
    if may_iterate and wide and steps_on_rows(source, options.alpha):
        plan.append(Solvers.dual_cg)
    if may_iterate and not needs_factor and fits_in_memory(min(n, d)) and affordable_steps(source):
        plan.append(Solvers.trial_cg)
    if wide and _takes_dual(n, options):
        plan.append(Solvers.dual)
    elif (
        0 < n < d
        and _WIDEST_QUICK_RANK < d <= WIDEST_ALWAYS_SQUARE
        and solver == "auto"
        and not options.alpha
    ):
        plan.append(Solvers.dual_of_full_rank)
    if too_wide:
        return [*plan, Solvers.cg if solver == "auto" else Solvers.gram]
    if n > d and options.refine and solver != "pinv":
        if is_small(n, source.schema):
            plan.append(Solvers.small)
        if options.refine == "auto" and not needs_factor and single_passes(source):
            plan.append(Solvers.single)
    return [*plan, Solvers.gram]


def solve_source(source: Source, options: Options, columns: SampleMoments | None = None) -> Solved:
    """`columns` saves a pass, if `measure_columns` has already been run."""
    if options.lasso:
        from gramfit.solve.lasso.penalty import limits_of

        limits_of(source.schema, options)  # to refuse them before a row is read
    solvers = Solvers(source, options, columns)
    return next(filter(None, (solve(solvers) for solve in plan_of(source, options))))
