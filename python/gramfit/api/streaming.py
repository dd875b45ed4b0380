"""Fitting rows that come a batch at a time."""

from dataclasses import replace
from functools import partial

from gramfit._errors import InputError, advice
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.fitting import fit_source, fit_state
from gramfit.api.formula import fit_frames
from gramfit.backends.settings import hold_backend
from gramfit.data.categories import Categorical, category_keys
from gramfit.data.coding import encode, levels_in, unite_levels
from gramfit.data.source import Source
from gramfit.data.sources.batches import Batches, BatchSource, SetNames, can_reread
from gramfit.data.sources.derived import DerivedSource
from gramfit.data.sources.frames import BatchFrames
from gramfit.design.categories import choose_terms
from gramfit.moments.levels import accumulate, aligned, merge_accumulated
from gramfit.moments.verified import Verified
from gramfit.results.fit import Fit

_WAY_OUT = advice("{solver} needs no such matrix.", "cg")
_ADVICE = (
    "Make the batches the same at each reading (seed a random generator inside the function), "
    "or pass refine=False to read them once."
)


def fit_stream(source: Source, options: Options, changing: str | None = None) -> Fit:
    """Fit rows that are not at hand, whose levels are not known until all have been read.

    `changing` is the advice if two readings differ, for rows that are made anew each time.
    """
    state = None
    with hold_backend():
        if source.schema.categorical:
            if options.solver == "cg" or options.absorbed:
                # These need no moments of the terms, so the levels take a pass of their own.
                known, levels = None, source.run(levels_in, partial(unite_levels, source.schema))
            else:
                visit, merge = partial(accumulate, _WAY_OUT), partial(merge_accumulated, _WAY_OUT)
                known = source.run(visit, merge)
                levels = [category.levels for category in known.schema.categories]
            schema = choose_terms(
                source.schema, levels, known.state.n_rows if known else 0, options
            )
            state, known = known and aligned(known, schema), None
            source = DerivedSource(source, 1, partial(encode, schema), schema)
        if changing:
            source = Verified(source, changing, state)
        if state is None:
            return fit_source(source, options)
        return fit_state(state, source.schema, source, options)


@answers_spellings
def fit_batches(
    batches: Batches,
    *,
    formula: str | None = None,
    intercept: bool = True,
    weights: str | None = None,
    weight_kind: str = "precision",
    alpha: float = 0.0,
    l1: float = 0.0,
    bounds: DataLike = None,
    solver: str = "auto",
    refine: bool | str = "auto",
    missing: str = "raise",
    cov: str | None = "classical",
    clusters: SetNames = None,
    lags: int | None = None,
    absorb: SetNames = None,
    categorical: Categorical = None,
) -> Fit:
    """Fit any number of rows, holding one batch at a time.

    Parameters
    ----------
    batches : iterable of (X, y) or (X, y, weights, clusters, absorb), or a function
        The last three may each be None, or be left off.
        A list, a tuple, or a function that returns such an iterable is read again if the accuracy
        promise or an option needs that. Anything else is read once, with an AccuracyWarning if
        once is not enough. A frame's columns are matched by name.
    formula : str, optional
        Each batch is then one frame, and `weights` may name a column. As in `gramfit.fit_formula`,
        but its terms must work row by row, or learn as center() and categories do.
    clusters, absorb : name or list of names, optional
        Columns of each X that hold labels, in place of labels in the batches. They are no features.

    The other options are those of `gramfit.fit`.
    """
    if formula is not None:
        options = Options.of(arguments := dict(locals()))
        return fit_frames(BatchFrames(batches), arguments, options, _ADVICE)[0]
    if weights is not None:
        raise InputError("Without a formula, weights come in the batches, as (X, y, weights).")
    # Labels may also come in the batches, so it is no fault if `clusters` is None.
    given = {
        name: value for name, value in locals().items() if value is not None or name != "clusters"
    }
    options = Options.of(given)
    if not can_reread(batches):
        options.check_one_pass("these batches can be read only once. Pass a list, or a function.")
    source = BatchSource(
        batches,
        drop=options.drop,
        clustered=cov == "cluster",
        clusters=clusters,
        absorb=absorb,
        categorical=category_keys(categorical),
    )
    options = replace(options, absorbed=bool(source.schema.absorb_names))
    return fit_stream(source, options, _ADVICE)
