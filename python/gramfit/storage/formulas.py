"""What a formula has learnt, as JSON. Importing this module needs the `formula` extra."""

import dataclasses
import datetime
import decimal
import json
import math
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np
import pandas as pd

from gramfit._errors import InputError, within
from gramfit.design.allowed import MODULES, UFUNCS, ufunc_name
from gramfit.design.cost import MOST_COLUMNS, MOST_VALUES, check_limits, limit
from gramfit.design.evaluate import Evaluator
from gramfit.design.formula import FormulaDesign
from gramfit.design.frame import Frame
from gramfit.design.spec import SIDES
from gramfit.design.syntax import code_of
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.sources.source import Schema
from gramfit.storage.container import VERSION, DamagedError
from gramfit.storage.fits import changed
from gramfit.storage.layout import FORMULA
from gramfit.storage.migration import upgrade_formula

_ADVICE = "Make that term a column of the frame, or pickle this fit if only you will open it."


class _SavedDesign(FormulaDesign):
    """Anyone may have written its code."""

    limited = True


def _range(*ends: int) -> range:
    limit(len(values := range(*ends)), MOST_VALUES, "values in a range")
    return values


def _array(dtype: str, shape: list[int], values: list[Any]) -> Any:
    if np.dtype(dtype).kind not in "biufUOMm" or np.dtype(dtype).char == "g":
        raise TypeError(f"an array of {dtype}")
    limit(np.dtype(dtype).itemsize * len(values), MOST_VALUES + MOST_COLUMNS * len(values), "bytes")
    return np.fromiter(values, dtype, len(values)).reshape(shape)


def _time(text: str, zone: str | None) -> Any:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


def _zone(time: Any) -> str | None:
    name = str(time.tzinfo)
    return name if "/" in name else None


# A value that JSON lacks is {tag: arguments}. Each tag's type, its arguments, and its maker.
_TAGS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "time": (datetime.datetime, lambda v: [v.isoformat(), _zone(v)], _time),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "duration": (datetime.timedelta, lambda v: [pd.Timedelta(v).value], pd.Timedelta),
    "decimal": (decimal.Decimal, lambda v: [str(v)], decimal.Decimal),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "range": (range, lambda v: [v.start, v.stop, v.step], _range),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda v: map(list, v.items()), lambda *pairs: dict(pairs)),
    "series": (pd.Series, lambda v: [v.to_numpy(), list(v.index)], pd.Series),
    "scalar": (np.generic, lambda v: [np.array(v)], lambda array: array[()]),
    "array": (
        np.ndarray,
        lambda v: [v.dtype.str, list(v.shape), v.ravel().tolist()],
        _array,
    ),
    "float": (float, lambda v: [repr(v)], float),
    "ufunc": (np.ufunc, lambda v: [ufunc_name(v)], UFUNCS.__getitem__),
}


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in (type(None), bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return list(map(_encode, value))
    for tag, (tagged, arguments, _) in _TAGS.items():
        # A dict with a default would lose it, and a long double its last digits.
        if (
            isinstance(value, tagged)
            and not hasattr(kind, "__missing__")
            and kind is not np.longdouble
        ):
            return {tag: list(map(_encode, arguments(value)))}
    raise TypeError(f"a value of type {kind.__name__}")


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        ((tag, arguments),) = value.items()
        return _TAGS[tag][2](*map(_decode, arguments))
    return list(map(_decode, value)) if isinstance(value, list) else value


def _has_type(value: Any, annotation: Any) -> bool:
    """A tuple is saved as a list."""
    kind, inner = get_origin(annotation), get_args(annotation)
    if kind is None or kind is UnionType:
        return annotation is Any or isinstance(value, annotation)
    container: Any = (list, tuple) if kind is tuple else kind
    if not isinstance(value, container):
        return False
    return all(_has_type(item, inner[-1]) for item in (value.values() if kind is dict else value))


def stored_formula(state: dict[str, Any]) -> dict[str, Any]:
    """A design's state, under the names of the format. A pickle holds this."""
    return {FORMULA[attribute][0]: value for attribute, value in state.items()}


def unpickle_formula(stored: dict[str, Any], version: int) -> FormulaDesign:
    stored = upgrade_formula(stored, version)
    return FormulaDesign(**{attribute: stored[name] for attribute, (name, _) in FORMULA.items()})


def _read(saved: dict[str, Any], version: int) -> FormulaDesign:
    decoded = {
        name: {key: _decode(item) for key, item in value.items()} if type(value) is dict else value
        for name, value in saved.items()
    }
    stored, state = upgrade_formula(decoded, version), dict[str, Any]()
    for attribute, (name, annotation) in FORMULA.items():
        kind, value = get_origin(annotation), stored[name]
        state[attribute] = kind(value) if kind in (set, frozenset) else value
        # A text or Series in place of a list would show the allow-list columns that are not read.
        if not _has_type(state[attribute], annotation):
            raise TypeError(f"{name} of the wrong type")
    for terms in state["sides"].values():
        terms[:] = [[(text, method) for text, method in term] for term in terms]
    design = _SavedDesign(**state)
    if not {*design.sides} == {*design.reads} == {*design.names} == {*SIDES}:
        raise ValueError("other sides than a left and a right one")
    if any(len({*levels}) < len(levels) or not levels for levels in design.levels.values()):
        raise ValueError("levels that are absent or repeated")
    if not all((design.absorbed | design.slopes).values()):
        raise ValueError("an absorbed set with no columns")
    if not all(
        0 <= j < len(design.names["rhs"]) for made in design.products.values() for j in made
    ):
        raise ValueError("products of columns that it lacks")
    categories = design.levels.keys() & dict(design.factors(["rhs"])).keys()
    if any(design.references.get(product, {}).keys() - categories for product in design.products):
        raise ValueError("references of categories that it lacks")
    for references in (design.stated, *design.references.values()):
        if not all(
            0 <= j < len(design.levels[name]) for name in references for j in references[name]
        ):
            raise ValueError("references that are not among its levels")
    foreign = [f"the module {name}" for name in design.modules.values() if name not in MODULES]
    for fault in (*foreign, *design.faults()):
        raise ValueError(fault)
    return design


def _check_limits(design: FormulaDesign) -> None:
    no_rows = Frame({name: np.empty(0) for names in design.reads.values() for name in names})
    evaluator = Evaluator.of(design, no_rows, no_rows.columns)
    for factor in design.factors():
        with within(factor[0]), np.errstate(all="ignore"):
            check_limits(code_of(factor), evaluator.reads, evaluator.value_of)


def write_formula(state: dict[str, Any]) -> dict[str, Any]:
    """Raises unless `read_formula` takes the result, and its code is within the limits."""
    sides = {
        side: [list(map(list, term)) for term in terms] for side, terms in state["sides"].items()
    }
    saved: dict[str, Any] = {}
    try:
        for fault in FormulaDesign(**state).faults():
            raise ValueError(fault)
        for name, value in stored_formula(state | {"sides": sides}).items():
            if isinstance(value, dict):
                saved[name] = {key: _encode(item) for key, item in value.items()}
            else:
                saved[name] = sorted(value) if isinstance(value, set | frozenset) else value
        _check_limits(_read(json.loads(json.dumps(saved)), VERSION))
    except InputError as error:
        raise ValueError(f"This fit cannot be saved. {error} {_ADVICE}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"This fit cannot be saved, because its formula uses {error}. A saved model never runs "
            "code, so it holds only the functions and values that the manual lists under Formulas. "
            + _ADVICE
        ) from None
    return saved


def with_formula(result: Fit | Fits, design: FormulaDesign) -> Fit | Fits:
    """A schema is stored without the term map, which the design has."""
    mapped = partial(dataclasses.replace, products=design.term_map())
    if isinstance(result, Fits):
        return changed(result, schema=mapped(result._schema), design=design)
    return Fit(dataclasses.replace(result._results, schema=mapped(result._results.schema)), design)


def read_formula(saved: Any, version: int, schema: Schema) -> FormulaDesign:
    try:
        design = _read(saved, version)
        features, targets = design.names["rhs"], design.names["lhs"]
        if tuple(features) != schema.labels() or len(targets) != schema.n_targets:
            raise ValueError("its columns are not those of the fit")
    except Exception as error:  # pandas and the parser raise many kinds
        raise DamagedError(f"its formula is not one that gramfit saves ({error})") from error
    return design
