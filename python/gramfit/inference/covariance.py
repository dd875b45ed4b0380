"""The kinds of covariance. No other module asks which kind a fit has."""

from typing import NoReturn, Protocol

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._options import NO_COVARIANCE, Options
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.inference import accuracy
from gramfit.inference.clustered import one_way
from gramfit.inference.fit_results import FitResults
from gramfit.inference.heteroskedastic import Heteroskedastic
from gramfit.inference.in_time import DriscollKraay, within_units
from gramfit.inference.instruments import FirstStage
from gramfit.inference.leveraged import Leveraged
from gramfit.inference.newey_west import in_row_order
from gramfit.inference.sandwich import Meat, Sandwich
from gramfit.inference.scores import Scores
from gramfit.inference.two_way import two_way
from gramfit.sources.source import Source


class Covariance(Protocol):
    """`rows` are unit vectors, or zero, in the Basis. The first axis of a result is the target."""

    def estimate(self, results: FitResults, source: Source) -> FitResults:
        """Add to the results what must be learnt from the rows."""

    def deviations(self, results: FitResults, rows: Floats) -> tuple[Floats, Floats]:
        """The standard deviation of the estimate along each row, and its relative error.

        Where all rows have the same, one column may stand for them.
        """

    def between(self, results: FitResults, rows: Floats) -> Floats:
        """The covariances of those estimates."""

    def wald(self, results: FitResults) -> Floats:
        """Wald's statistic for all slopes being zero."""

    def test_df(self, results: FitResults) -> float:
        """The degrees of freedom of t, and of the denominator of F."""


class Classical:
    """In the Basis, sigma squared times the identity."""

    def estimate(self, results: FitResults, source: Source) -> FitResults:
        loose = results.solution.factor_error > accuracy.PROMISE
        basis = results.basis() if loose and source.rereadable and results.options.refine else None
        if basis and accuracy.is_improvable(results, basis):
            return accuracy.refactor(results, basis, source)[0]
        return results

    def deviations(self, results: FitResults, rows: Floats) -> tuple[Floats, Floats]:
        sigma = results.sigma[:, None]
        return sigma, np.where(sigma > 0, results.solution.factor_error, 0.0)

    def between(self, results: FitResults, rows: Floats) -> Floats:
        return np.multiply.outer(results.sigma**2, current_backend().cross_product(rows.T, rows.T))

    def wald(self, results: FitResults) -> Floats:
        explained = results.total - results.solution.rss
        if results.instrumented:
            constant = results.squares[results.schema.n_features :] - results.total
            explained = results.instrumented.explained - constant
        with np.errstate(all="ignore"):
            return np.asarray(np.maximum(explained, 0) / results.sigma**2)

    def test_df(self, results: FitResults) -> float:
        return results.df_resid


class Omitted(Classical):
    """cov=None. The factor may be too rough for standard errors, so none are taken from it."""

    def estimate(self, results: FitResults, source: Source) -> FitResults:
        return results

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError("This statistic is not available: ", NO_COVARIANCE)

    deviations = between = wald = _refuse


class Clustered(Sandwich):
    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        if not (names := source.schema.cluster_names):
            raise InputError(Option("cov", "cluster"), " needs clusters: a label for each row.")
        return (one_way if len(names) == 1 else two_way)(results, scores, source)


class NeweyWest(Sandwich):
    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        timed = source.schema.set_names("time")
        return (within_units if timed else in_row_order)(results, scores, source)


_CASES: dict[str | None, Covariance] = {
    None: Omitted(),
    "classical": Classical(),
    "HC0": Heteroskedastic(),
    "HC1": Heteroskedastic(corrected=True),
    "HC2": Leveraged(power=1),
    "HC3": Leveraged(power=2),
    "cluster": Clustered(),
    "HAC": NeweyWest(),
    "DK": DriscollKraay(),
}


def covariance_of(
    options: Options, first: FirstStage | None = None, all_columns: Source | None = None
) -> Covariance:
    if options.cov == "CR3":
        from gramfit.inference.jackknife import Jackknife  # loads on first use

        return Jackknife(first, all_columns)
    return _CASES[options.cov]
