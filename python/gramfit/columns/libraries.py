"""What each library's types hold, and how some rows of them become a view.

Only the library that made a column is asked about it, so none of them needs another.
"""

import contextlib
import datetime
import importlib
import re
import sys
from typing import Any

import numpy as np

from gramfit._tables import spans
from gramfit._types import Array, Flags
from gramfit.backends.settings import current_backend
from gramfit.columns.label_values import objects
from gramfit.columns.levels import Codes, Levels, recode
from gramfit.columns.views import Dictionary, Numbers, Other, View, as_codes

NUMBERS, TEXT, CATEGORIES = "numbers", "text", "categories"
DATES, DURATIONS, COMPLEX, RECORDS = "dates or times", "durations", "complex numbers", "records"

_KINDS = dict.fromkeys("fiub", NUMBERS) | dict.fromkeys("SUT", TEXT)
_KINDS |= {"M": DATES, "m": DURATIONS, "c": COMPLEX, "V": RECORDS}
_OBJECTS = {
    DATES: (np.datetime64,),
    DURATIONS: (datetime.timedelta, np.timedelta64),
    TEXT: (str, bytes),
    COMPLEX: (complex, np.complexfloating),
}
_NULL_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")


def _types_in(array: Array) -> set[type]:
    step = (1 << 16) // max(array[:1].size, 1)
    return set().union(*(map(type, array[rows].flat) for rows in spans(len(array), step)))


def numpy_holds(array: Array) -> str:
    """Objects are looked at, since NumPy would read "1.5" as a number, and a date as days."""
    if array.dtype.kind != "O":
        return _KINDS[array.dtype.kind]
    if array.size and type(array.flat[0]) is str:
        return TEXT
    kinds = [kind for kind in _types_in(array) if kind.__name__ not in _NULL_TYPES]
    if any(hasattr(kind, "strftime") for kind in kinds):  # Python's, pandas' periods, cftime's
        return DATES
    for holds, classes in _OBJECTS.items():
        if any(issubclass(kind, classes) for kind in kinds):
            return holds
    odd = sorted(kind.__name__ for kind in kinds if not hasattr(kind, "__float__"))
    return f"values of type {odd[0]}" if odd else NUMBERS


def from_numpy(array: Array, holds: str, exact: bool) -> View:
    nulls: Flags | None = None
    if type(array) is not np.ndarray:
        array, nulls = np.asarray(array), np.ma.getmaskarray(array)
    if array.dtype.kind == "T":
        array = array.astype(object)
    plain = holds == TEXT and array.dtype == object and array.ndim == 1 and nulls is None
    if plain and (texts := current_backend().code_objects(array)):
        return Codes(texts[0], Levels(texts[1]))
    kinds = _types_in(array) if array.dtype.kind == "O" else ()
    if absent := {kind for kind in kinds if kind.__name__ in _NULL_TYPES}:
        is_null = np.array([type(value) in absent for value in array.flat]).reshape(array.shape)
        nulls = is_null if nulls is None else is_null | nulls
    if holds == NUMBERS:
        return Numbers(array, nulls)
    return as_codes(Other(array, nulls)) if holds == TEXT else Other(array, nulls)


def _from_objects(values: Any, holds: str) -> View:
    return from_numpy(objects(values), holds, True)


def _from_texts(column: Any, *, binary: bool) -> Codes:
    codes, texts = current_backend().code_texts([column])
    return Codes(codes, Levels(texts, binary=binary))


def pandas_holds(series: Any) -> str:
    """For the types of pandas. One that NumPy or Arrow backs is read as theirs."""
    name, kind = series.dtype.name, series.dtype.kind
    if name in ("category", "str", "string"):
        return CATEGORIES if name == "category" else TEXT
    return DATES if name.startswith("period") else _KINDS.get(kind, f"values of type {name}")


def _zone_name(zone: Any) -> str:
    """As Arrow spells it. The zones of dateutil have no name that other libraries know."""
    return "UTC" if str(zone).startswith("tz") else re.sub("^UTC(?=[-+])", "", str(zone))


def from_pandas(series: Any, holds: str, exact: bool) -> View | Dictionary:
    if holds == CATEGORIES:
        dtype = series.dtype
        return Dictionary(np.asarray(series.array.codes), dtype.categories, bool(dtype.ordered))
    if zone := getattr(series.dtype, "tz", None):
        return Other(series.dt.tz_convert(None).to_numpy(), None, _zone_name(zone))
    if not hasattr(series.dtype, "numpy_dtype"):
        return from_numpy(series.to_numpy(None if holds == NUMBERS else object), holds, exact)
    nulls, dtype = series.isna().to_numpy(), series.dtype.numpy_dtype
    return Numbers(series.to_numpy(dtype, na_value=dtype.type(0)), nulls if nulls.any() else None)


def polars_holds(series: Any) -> str:
    pl, dtype = sys.modules["polars"], series.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return NUMBERS
    if dtype.is_temporal():
        return DURATIONS if dtype == pl.Duration else DATES
    if dtype in (pl.Categorical, pl.Enum):
        return CATEGORIES
    return TEXT if dtype in (pl.String, pl.Binary) else f"values of type {dtype}"


def _polars_categorical(series: Any) -> Dictionary:
    """Its codes may be shared with other columns, and their order means nothing."""
    pl = sys.modules["polars"]
    codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    places = np.full(codes.max(initial=0) + 2, -1)
    places[codes] = np.arange(len(codes))  # a row for each code
    present = np.flatnonzero(places[:-1] >= 0)
    texts = series.gather(places[present]).cast(pl.String)
    order = texts.arg_sort().to_numpy()
    places[present[order]] = np.arange(len(order))
    return Dictionary(recode(codes, places[:-1]), texts.gather(order), False)


def from_polars(series: Any, holds: str, exact: bool) -> View | Dictionary:
    pl, dtype = sys.modules["polars"], series.dtype
    wide = dtype == pl.Decimal or "128" in str(dtype)
    if holds == NUMBERS and not (wide and exact):
        if wide or dtype == pl.Null:
            # The direct cast is not correctly rounded.
            series = series.cast(pl.String).cast(pl.Float64)
        if not series.null_count():
            return Numbers(series.to_numpy())
        return Numbers(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if dtype == pl.Categorical:
        return _polars_categorical(series)
    if holds == TEXT and hasattr(series, "__arrow_c_stream__"):
        return _from_texts(series, binary=dtype == pl.Binary)
    if dtype == pl.Enum:
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Dictionary(codes, dtype.categories, True)
    if exact and dtype == pl.Time:  # Python's times have no nanoseconds
        return Other(series.to_physical().cast(pl.Duration("ns")).to_numpy())
    if dtype in (pl.Date, pl.Datetime, pl.Duration):
        return Other(series.to_numpy(), None, getattr(dtype, "time_zone", None))
    return _from_objects(series.to_list(), holds)


def arrow_holds(array: Any) -> str:
    types, kind = sys.modules["pyarrow"].types, array.type
    numeric = types.is_floating, types.is_integer, types.is_decimal, types.is_boolean, types.is_null
    if any(test(kind) for test in numeric):
        return NUMBERS
    if types.is_temporal(kind):
        return DURATIONS if types.is_duration(kind) else DATES
    if types.is_dictionary(kind):
        return CATEGORIES
    text = ("string" in str(kind) or "binary" in str(kind)) and not types.is_nested(kind)
    return TEXT if text else f"values of type {kind}"


def _arrow_dictionary(chunks: Any) -> Dictionary:
    """Each chunk may have another dictionary. They are put end to end."""
    pa, start = sys.modules["pyarrow"], 0
    dictionaries, codes = list[Any](), [np.empty(0, np.int32)]
    for chunk in chunks.chunks:
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):
            start += len(dictionaries[-1]) if dictionaries else 0
            dictionaries.append(chunk.dictionary)
        indices = chunk.indices.cast(pa.int32()).fill_null(-1 - start).to_numpy()
        codes.append(indices + start if start else indices)
    values = pa.chunked_array(dictionaries, chunks.type.value_type)
    joined = codes[1] if len(codes) == 2 else np.concatenate(codes)
    return Dictionary(joined, values, chunks.type.ordered)


def from_arrow(chunks: Any, holds: str, exact: bool) -> View | Dictionary:
    pa, kind = sys.modules["pyarrow"], chunks.type
    if holds == CATEGORIES:
        return _arrow_dictionary(chunks)
    if holds == TEXT and not isinstance(kind, pa.BaseExtensionType):
        texts = chunks.cast(pa.large_binary()) if pa.types.is_fixed_size_binary(kind) else chunks
        return _from_texts(texts, binary="binary" in str(kind))
    # Python objects serve where Arrow lacks a kernel.
    with contextlib.suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if holds == NUMBERS and not (exact and pa.types.is_decimal(kind)):
            if pa.types.is_decimal(kind) or pa.types.is_null(kind):
                # The direct cast is not correctly rounded.
                array = array.cast(pa.string()).cast(pa.float64())
            if len(array) and not array.null_count and not pa.types.is_boolean(kind):
                # Arrow's to_numpy would import pandas, as its to_pandas_dtype does in old versions.
                floating, stop = pa.types.is_floating(array.type), array.offset + len(array)
                dtype = f"float{array.type.bit_width}" if floating else str(array.type)
                values = np.frombuffer(memoryview(array.buffers()[1]).toreadonly(), dtype, stop)
                return Numbers(values[array.offset :])
            if not array.null_count or pa.types.is_floating(array.type):
                return Numbers(array.to_numpy(zero_copy_only=False))
            values = array.fill_null(False if pa.types.is_boolean(kind) else 0)
            return Numbers(*(a.to_numpy(zero_copy_only=False) for a in (values, array.is_null())))
        if holds in (DATES, DURATIONS) and not pa.types.is_time(kind):
            return Other(array.to_numpy(zero_copy_only=False), None, getattr(kind, "tz", None))
        if exact and pa.types.is_time64(kind):  # Python's times have no nanoseconds
            return Other(array.view(pa.duration(kind.unit)).to_numpy(zero_copy_only=False))
    return _from_objects(chunks.to_pylist(), holds)


def as_series(levels: Levels, library: str) -> Any:
    """Labels as a column of "pandas", "polars" or "pyarrow", with their zone or categorical type.

    In the last two, labels of mixed types become text.
    """
    module, values, declared = importlib.import_module(library), levels.values, levels.declared
    if declared is not None:
        places, listed = declared.find(levels), as_series(declared, library)
        if library == "pandas":
            return module.Series(module.Categorical.from_codes(places, listed, levels.ordered))
        if library == "pyarrow":
            return module.DictionaryArray.from_arrays(places, listed, ordered=levels.ordered)
        if listed.dtype == module.String:
            listed = listed.cast(module.Enum(listed) if levels.ordered else module.Categorical)
        return listed.gather(places)
    data = values.tolist() if values.dtype == object else values.copy()
    if library == "pandas":
        series = module.Series(data)
        return series.dt.tz_localize("UTC").dt.tz_convert(levels.zone) if levels.zone else series
    if values.dtype == object and len(set(map(type, data))) > 1:
        data = list(levels.names)
    if library == "pyarrow":
        array = module.array(data)
        return array.cast(module.timestamp(array.type.unit, levels.zone)) if levels.zone else array
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] == "s":
        data = values.astype(f"{values.dtype.kind}8[ms]")  # polars has no seconds
    series = module.Series(data)
    if levels.zone:
        return series.dt.replace_time_zone("UTC").dt.convert_time_zone(levels.zone)
    return series
