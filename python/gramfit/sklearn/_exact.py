"""The estimators that solve exactly, at once or a chunk at a time."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import linear_model

from gramfit._checks import check_choice
from gramfit._errors import InputError
from gramfit._limits import check_memory
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.fitting import fit_moments
from gramfit.api.ridge_path import check_alphas, fit_sample
from gramfit.columns.sparse import is_sparse
from gramfit.moments.equations import Equations
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.results.fit import Fit
from gramfit.sklearn._base import LinearEstimator
from gramfit.solve.exact.costs import single_passes
from gramfit.solve.exact.plan import WIDEST_ALWAYS_SQUARE, solve_source
from gramfit.solve.factor.spectrum import spectrum
from gramfit.solve.path.folds import Sample, sample_of, suits_gram
from gramfit.solve.path.ridge import RidgeProblem
from gramfit.sources.bad_values import FILL_ADVICE, raise_for_bad_value
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Schema

if TYPE_CHECKING:
    from typing_extensions import Self

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
# Those with a counterpart in `gramfit.fit`. But for rounding, LSQR's steps are conjugate gradients.
_METHODS = {"svd": "pinv", "cholesky": "cholesky", "lsqr": "cg", "sparse_cg": "cg"}


# Up to this width a d by d matrix takes 128 kB. Wider ones are kept only for `partial_fit`.
_WIDEST_KEPT = 128


def _with_gram(fit: Fit, gram: Floats | None) -> Fit:
    return Fit(replace(fit._results, solution=replace(fit._results.solution, gram=gram)))


def _without_matrices(fit: Fit) -> Fit:
    results = fit._results
    solution = replace(results.solution, factor=None, gram=None, terms=None)
    return Fit(replace(results, solution=solution, options=replace(results.options, cov=None)))


class Penalised(LinearEstimator):
    result_: Fit | None
    # A penalised fit holds its Gram matrix only for its rank and condition.
    _pickles_gram = False

    def _solve(self, problem: RidgeProblem, alphas: Floats) -> None:
        """`alphas` has one penalty for all targets, or one for each."""
        schema = problem.sample.source.schema
        if len(alphas) not in (1, schema.n_targets):
            raise ValueError(
                f"alpha has {len(alphas)} penalties, but y has {schema.n_targets} target(s). "
                "Give one penalty, or one for each target."
            )
        if (alphas == alphas[0]).all():
            options = replace(problem.options, alpha=alphas[0])
            self._keep(fit_sample(problem.sample, options, problem.known_solution(alphas[0])))
        else:
            self.result_ = None
            self._adopt(problem.predictor(alphas), schema)

    def _keep(self, fit: Fit) -> None:
        self.result_ = fit
        self._adopt(fit._results.solution.predictor, fit._results.schema)

    def __getstate__(self) -> dict[str, Any]:
        state, fit = super().__getstate__(), getattr(self, "result_", None)
        if fit and fit._results.schema.n_features > _WIDEST_KEPT and not state.get("_state"):
            return state | {"result_": _without_matrices(fit)}
        if fit and not self._pickles_gram:
            return state | {"result_": _with_gram(fit, None)}
        return state


class _Incremental(Penalised):
    _state: SampleMoments | None
    _schema: Schema

    def _penalties(self) -> Floats:
        return np.zeros(1)

    def _with_solver(self, options: Options, *, sparse: bool, gram: bool) -> Options:
        """`gram` says whether a Gram matrix suits the shape of X."""
        return options

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The moments that `partial_fit` needs give the Gram matrix back."""
        super().__setstate__(state)
        fit: Fit | None = getattr(self, "result_", None)
        if fit and fit._results.solution.factor is None and self._state:
            sums = Equations.of(self._state, intercept=fit._results.options.intercept, alpha=0.0)
            self.result_ = _with_gram(fit, sums.gram)

    def _fit_source(self, source: MemorySource, options: Options, *, sparse: bool) -> SampleMoments:
        keeps = source.schema.n_features <= _WIDEST_KEPT and not sparse
        try:
            if keeps and single_passes(source):  # a step in float32 would leave no moments
                moments, solution = source.run(measure, merge), None
            else:
                moments, solution = solve_source(source, options)
            self._keep(fit_moments(moments, source.schema, source, options, solution))
        except InputError:
            for block in source.blocks():
                raise_for_bad_value(block, FILL_ADVICE)  # the estimators have no missing="drop"
            raise
        return moments

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike = None) -> "Self":
        """Fit these rows alone. X is neither copied nor written to."""
        with self._all_or_nothing() as options:
            alphas = self._penalties()
            source = MemorySource(*self._data(X, y, sample_weight))
            d, sparse, self._schema = source.schema.n_features, is_sparse(X), source.schema
            options = self._with_solver(options, sparse=sparse, gram=suits_gram(source))
            if sparse and d > WIDEST_ALWAYS_SQUARE:
                options = replace(options, cov=None)  # which would need a d by d factor
            if len(alphas) > 1:
                sample = sample_of(source, FILL_ADVICE)
                self._solve(RidgeProblem(sample, options), alphas)
                moments = sample.moments
            else:
                if alphas[0] != options.alpha:  # Checking new options would slow a small fit.
                    options = replace(options, alpha=alphas[0])
                moments = self._fit_source(source, options, sparse=sparse)
            self._state = moments if d <= _WIDEST_KEPT and not sparse else None
        return self

    def partial_fit(self, X: DataLike, y: DataLike, sample_weight: DataLike = None) -> "Self":
        """Add rows to those seen by `fit` or `partial_fit`, and solve exactly for them all.

        Earlier rows cannot be read again, so hard data gets an AccuracyWarning. If this raises,
        nothing has changed.
        """
        first, seen = not hasattr(self, "_schema"), getattr(self, "_state", None)
        if seen is None and not first:
            raise ValueError(
                "partial_fit cannot go on from fit: X was sparse, or too wide for its moments to "
                f"be kept (over {_WIDEST_KEPT} columns). Use partial_fit for the first rows too."
            )
        with self._all_or_nothing() as options:
            alphas = self._penalties()
            data = self._data(X, y, sample_weight, reset=first)
            source = MemorySource(*data, like=None if first else self._schema)
            self._schema = schema = source.schema
            check_memory(schema.n_features, "Use fit, or GradientDescentRegressor.")
            moments = sample_of(source, FILL_ADVICE, gram=True).moments
            self._state = moments = merge(seen, moments) if seen else moments
            source.rereadable = first  # later ones hold only some of the rows
            options = self._with_solver(options, sparse=False, gram=True)
            self._solve(RidgeProblem(Sample(moments, source), options), alphas)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(_Incremental, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares, by `gramfit.fit`.

    It is an instance of scikit-learn's class, since RANSACRegressor asks for that.

    Parameters
    ----------
    fit_intercept : bool
    copy_X, tol, n_jobs
        Accepted, and without effect: X is never written to, rank does not depend on units, and
        threads are set by `gramfit.config_context`.
    positive : bool

    Attributes
    ----------
    coef_ : (d,) or (k, d)
    intercept_ : float or (k,)
    rank_, singular_
        Of X, centred if there is an intercept.
    result_ : gramfit.Fit
        With standard errors, intervals and `summary()`.
    n_features_in_, feature_names_in_
    """

    _flattens_one_target = False

    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    @property
    def rank_(self) -> int | None:
        return self.result_.rank if self.result_ else None

    @property
    def singular_(self) -> Floats:
        """Descending. Computed when asked for, in O(d³)."""
        fit = self.result_
        if fit is None or (factor := fit._factor) is None:
            raise AttributeError("singular_ is not known: no d by d matrix was made, or pickled.")
        return np.sqrt(spectrum(factor)[::-1][: fit.n_rows])


@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(_Incremental):
    """Least squares with the penalty alpha * sum(coef**2), by `gramfit.fit`.

    Parameters
    ----------
    alpha : float or (k,)
    fit_intercept : bool
    solver : str
        "svd" is `gramfit.fit`'s "pinv". On sparse X, "lsqr" and "sparse_cg" are its "cg", and
        "cholesky" solves directly. Otherwise, or if X is too wide for that, it is "auto".
    copy_X, max_iter, tol, random_state
        Accepted, and without effect: every solver goes on to the minimiser.
    positive : bool

    Attributes
    ----------
    coef_ : (d,) or (k, d)
    intercept_ : float or (k,)
    result_ : gramfit.Fit
        None if the targets have different penalties.
    n_iter_ : int
        The passes over X.
    solver_ : str
        What ran, as in `Fit.solver`. If you asked for "svd" or "sparse_cg" and got it, that name.
    n_features_in_, feature_names_in_
    """

    alpha: DataLike = field(default=1.0, kw_only=False)
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    def _penalties(self) -> Floats:
        check_choice("solver", self.solver, _SOLVERS)
        return check_alphas(self.alpha, "alpha")

    def _with_solver(self, options: Options, *, sparse: bool, gram: bool) -> Options:
        method = _METHODS.get(self.solver)
        if method and options.bounds:
            raise ValueError(
                f"solver={self.solver!r} does not support positive=True: it solves linear "
                'equations, which know no bounds. Use solver="auto".'
            )
        # "cholesky" would refuse dependent columns at alpha=0.
        direct = method == "pinv" or (method == "cholesky" and sparse and np.all(self.alpha))
        follows = (direct and gram) or (method == "cg" and sparse)
        if method and follows and np.size(self.alpha) == 1:
            return replace(options, solver=method)
        return options

    def _keep(self, fit: Fit) -> None:
        super()._keep(fit)
        followed = self.solver != "lsqr" and _METHODS.get(self.solver) == fit.solver
        self.n_iter_, self.solver_ = fit.passes, self.solver if followed else fit.solver

    def _solve(self, problem: RidgeProblem, alphas: Floats) -> None:
        super()._solve(problem, alphas)
        if self.result_ is None:
            unbounded = "cholesky" if problem.sample.has_gram else "dual"
            self.solver_ = "active-set" if problem.options.bounds else unbounded
            self.n_iter_ = problem.sample.source.passes
