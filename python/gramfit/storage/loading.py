"""From a saved file to a Fit or Moments, checking each field on the way."""

from collections.abc import Callable, Container
from typing import Any, BinaryIO

import numpy as np

from gramfit._bounds import Bounds
from gramfit._errors import missing_extra
from gramfit._options import Options
from gramfit.data.source import Schema
from gramfit.inference.record import Record
from gramfit.moments.levels import Accumulated
from gramfit.moments.state import State
from gramfit.results.descent import Descent
from gramfit.results.fit import Fit
from gramfit.results.page import Summary
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import Line, Solution
from gramfit.storage.categories import with_categories
from gramfit.storage.container import FLAG, INT, DamagedError, read_container
from gramfit.storage.effects import read_effects
from gramfit.storage.fields import Fields, require


def _schema(fields: Fields) -> Schema:
    d, k = fields.value("n_features", int), fields.value("n_targets", int)
    single = fields.value("single_target", bool)
    require(d >= 0, "n_features")
    require(k == 1 or (k > 1 and not single), "n_targets")
    terms = Schema(
        d,
        k,
        single,
        fields.names("feature_names", d),
        fields.names("target_names", k),
        label_sets=(
            *(("clusters", name) for name in fields.names("cluster_names") or ()),
            *(("absorb", name) for name in fields.names("absorb_names") or ()),
        ),
    )
    return with_categories(terms, fields.header)


def _totals(fields: Fields, schema: Schema) -> dict[str, Any]:
    width, given = (own.n_features + own.n_targets for own in (schema, schema.columns))
    n_rows, weight = fields.count("n_rows"), fields.number("weight")
    require(0 < weight < np.inf if n_rows else weight == 0, "weight")
    n_dropped, gaps = fields.count("n_dropped"), fields.optional("gaps", given + 2, dtype=INT)
    require(gaps is None or 0 < gaps.max() <= n_dropped, "gaps")
    return {
        "n_rows": n_rows,
        "n_dropped": n_dropped,
        "gaps": gaps,
        "weight": weight,
        "log_weight": fields.number("log_weight"),
        "mean": fields.array("mean", width),
        "squares": fields.array("squares", width),
    }


def _moments(fields: Fields) -> Accumulated | None:
    if not fields.arrays and "n_features" not in fields.header:
        return None
    schema = _schema(fields)
    width = schema.n_features + schema.n_targets
    state = State(
        mean_error=fields.array("mean_error", width),
        cross=fields.array("cross", width, schema.n_features),
        varies=fields.array("varies", width, dtype=FLAG),
        merges=fields.count("merges"),
        **_totals(fields, schema),
    )
    return Accumulated(schema, state)


def _bounds(fields: Fields) -> Bounds:
    """By name, since a list would be taken for the given columns and not their terms."""
    terms = _schema(fields).labels()
    low, high = (fields.array(name, len(terms)) for name in ("low", "high"))
    require((low <= high).all() and (low < np.inf).all() and (high > -np.inf).all(), "low")
    return Bounds(*(dict(zip(terms, side.tolist(), strict=True)) for side in (low, high)))


def _options(fields: Fields) -> Options:
    try:
        return Options(
            intercept=fields.value("has_intercept", bool),
            weight_kind=fields.value("weight_kind", str),
            alpha=fields.value("alpha", float, int),
            l1=fields.number("l1", 0.0),
            bounds=_bounds(fields) if "low" in fields.arrays else None,
            standardize=bool(fields.optional("standardize", dtype=FLAG)),
            solver=fields.value("solver", str),
            refine=fields.value("refine", bool, str),
            missing=fields.value("missing", str),
            cov=fields.value("cov", str, type(None)),
            lags=None if fields.header.get("lags") is None else fields.value("lags", int),
            absorbed=bool(fields.names("absorb_names")),
        )
    except (ValueError, OverflowError) as error:
        raise DamagedError(str(error).removesuffix(".")) from error


def _factor(fields: Fields, d: int) -> Factor:
    kept, dropped = fields.indexes("kept"), fields.indexes("dropped")
    columns = np.concatenate([kept, dropped])
    require((columns < d).all() and len(np.unique(columns)) == len(columns), "kept")
    return Factor(
        scale=fields.array("scale", d),
        kept=kept,
        lower=fields.array("lower", len(kept), len(kept)),
        inverse_norm=fields.number("inverse_norm"),
        dropped=dropped,
        expansion=fields.array("expansion", len(dropped), len(kept)),
    )


def _line(fields: Fields, d: int, k: int) -> Line:
    return Line(
        coef=fields.array("coef", k, d),
        intercept=fields.array("intercept", k),
        centre=fields.array("centre", d),
        level=fields.array("level", k),
    )


def _solution(fields: Fields, d: int, k: int) -> Solution:
    rank = fields.count("rank") if "rank" in fields.arrays else None
    require(rank is None or rank <= d, "rank")
    error = fields.number("error", np.nan)
    require(not error < 0, "error")
    return Solution(
        line=_line(fields, d, k),
        rss=fields.array("rss", k),
        solver=fields.value("solver_used", str),
        factor=_factor(fields, d) if "lower" in fields.arrays else None,
        gram=fields.optional("gram", d, d),
        rank=rank,
        dependent=fields.optional("dependent", d, dtype=FLAG),
        error=error,
        factor_error=fields.number("factor_error", 0.0),
    )


def _fit(fields: Fields) -> Fit:
    schema, options = _schema(fields), _options(fields)
    d, k = schema.n_features, schema.n_targets
    terms, size = d + options.intercept, fields.length("kept") + options.intercept
    record = Record(
        schema=schema,
        options=options,
        solution=_solution(fields, d, k),
        passes=fields.count("passes"),
        robust_cov=fields.optional("robust_cov", k, terms, terms),
        robust_root=fields.optional("robust_root", k, size, size),
        robust_error=fields.optional("robust_error", k, 2),
        lone_rows=fields.optional("lone_rows", fields.length("lone_rows"), size),
        mean_error=fields.optional("mean_error", d + k),
        n_clusters=fields.count("n_clusters"),
        two_way=tuple(fields.array("two_way", 2, dtype=INT).tolist())
        if "two_way" in fields.arrays
        else (),
        clipped=bool(fields.optional("clipped", dtype=FLAG)),
        absorbed=read_effects(fields, schema) if options.absorbed else None,
        **_totals(fields, schema),
    )
    require(record.n_rows, "n_rows")
    if "formula" not in fields.header:
        return Fit(record)
    try:
        from gramfit.storage.formulas import read_formula
    except ModuleNotFoundError as error:
        raise missing_extra("formula", "A model with a formula") from error
    return Fit(record, read_formula(fields.header["formula"], schema.labels(), k))


def _descent(fields: Fields) -> Descent:
    schema = _schema(fields)
    return Descent(
        lr=fields.number("lr"),
        epochs=fields.count("epochs"),
        converged=bool(fields.array("converged", dtype=FLAG)),
        diverged=bool(fields.array("diverged", dtype=FLAG)),
        _losses=fields.array("losses", schema.n_targets, fields.length("losses", 1)),
        _line=_line(fields, schema.n_features, schema.n_targets),
        _schema=schema,
    )


def _summary(fields: Fields) -> Summary:
    summary = Summary(fields.value("text", str))
    summary._html = fields.value("html", str)
    return summary


READERS: dict[str, Callable[[Fields], Any]] = {
    "fit": _fit,
    "moments": _moments,
    "descent": _descent,
    "line": lambda fields: _line(fields, fields.length("centre"), fields.length("level")),
    "columns": _schema,
    "summary": _summary,
}


def read(file: BinaryIO, name: str, kinds: Container[str]) -> Any:
    """What `contents_of` was given. `name` is for messages."""
    try:
        fields = Fields(*read_container(file, name))
        require((kind := fields.value("kind", str)) in kinds, "kind")
        return READERS[kind](fields)
    except DamagedError as error:
        raise ValueError(
            f"{name} is truncated or corrupt: {error}. Copy or save it again."
        ) from None
