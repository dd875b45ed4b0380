"""Every dtype of each library, whole, sliced and chunked, with and without gaps, in every role.

The same values give the same fit, or the same refusal by column name.
"""

import datetime
import itertools
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gramfit

N, GAPS = 24, [5, 17]
X, Y = np.random.default_rng(0).standard_normal((2, N))
PICKS = [(i * i + i // 4) % 3 for i in range(N)]
NOON = datetime.datetime(2024, 3, 9, 12)
ZONE = "Asia/Tokyo"

# Three values of each sort. float64 cannot tell the first two huge ones apart.
LEVELS = {
    "small": [3, 1, 100],
    "huge": [2**62 + 1, 2**62 + 2, 2**61],
    "real": [0.5, 2.25, 7.0],
    "flag": [True, False, True],
    "decimal": [Decimal("0.10"), Decimal("2.30"), Decimal("7.70")],
    "wide": [Decimal(10**20 + 1), Decimal(10**20 + 2), Decimal(10**19)],
    "text": ["lo", "mid", "hi"],
    "bytes": [b"\xff", b"\0a", b"B"],
    "ordered": ["lo", "mid", "hi"],
    "coded": [30, 10, 20],
    "date": [NOON.date() + datetime.timedelta(i) for i in range(3)],
    "time": [NOON + datetime.timedelta(hours=i) for i in range(3)],
    "zoned": [pd.Timestamp(NOON, tz=ZONE) + datetime.timedelta(hours=i) for i in range(3)],
    "duration": [datetime.timedelta(i) for i in range(3)],
}
REFUSED = {"text": "text", "bytes": "text", "ordered": "categories", "coded": "categories"}
REFUSED |= dict.fromkeys(["date", "time", "zoned"], "dates") | {"duration": "durations"}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NULLABLE = [name.title().replace("Ui", "UI") for name in INTEGERS]

NUMPY = {
    "small": [*INTEGERS, ">i4", object],
    "huge": ["int64", "uint64", object],
    "real": ["f2", "f4", "f8", ">f8", "g", object],
    "flag": [bool, object],
    "text": ["U", object, *["T"] * hasattr(np.dtypes, "StringDType")],
    "bytes": ["S", object],
    "date": ["M8[D]", object],
    "time": ["M8[ns]", object],
    "duration": ["m8[s]", object],
    **{sort: [object] for sort in ("decimal", "wide", "zoned")},
}
PANDAS = {
    "small": [*NULLABLE, object],
    "huge": ["Int64", "UInt64", object],
    "real": ["f4", "f8", "Float32", "Float64", object],
    "flag": ["boolean", object],
    "text": ["string[python]", "string[pyarrow]", object],
    "ordered": [pd.CategoricalDtype(LEVELS["ordered"], ordered=True)],
    "coded": [pd.CategoricalDtype(LEVELS["coded"])],
    "time": ["M8[ns]", "period[h]", object],
    "zoned": [f"datetime64[ns, {ZONE}]"],
    "duration": ["m8[ns]"],
    **{sort: [object] for sort in ("decimal", "wide", "date", "bytes")},
}
POLARS = {
    "small": [getattr(pl, name) for name in NULLABLE],
    "huge": [pl.Int64, pl.UInt64, pl.Int128],
    "real": [pl.Float32, pl.Float64],
    "flag": [pl.Boolean],
    "decimal": [pl.Decimal(6, 2)],
    "wide": [pl.Decimal(30, 0)],
    "text": [pl.String, pl.Categorical],
    "bytes": [pl.Binary],
    "ordered": [pl.Enum(LEVELS["ordered"])],
    "date": [pl.Date],
    "time": [pl.Datetime("ms")],
    "zoned": [pl.Datetime("us", ZONE)],
    "duration": [pl.Duration("us")],
}
ARROW = {
    "small": [getattr(pa, name)() for name in INTEGERS],
    "huge": [pa.int64(), pa.uint64()],
    "real": [pa.float16(), pa.float32(), pa.float64()],
    "flag": [pa.bool_()],
    "decimal": [pa.decimal128(6, 2), pa.decimal256(6, 2)],
    "wide": [pa.decimal128(30, 0)],
    "text": [pa.string(), pa.large_string(), pa.string_view()],
    "bytes": [pa.binary()],
    "ordered": ["dictionary"],
    "coded": ["dictionary"],
    "date": [pa.date32(), pa.date64()],
    "time": [pa.timestamp("s")],
    "zoned": [pa.timestamp("ns", ZONE)],
    "duration": [pa.duration("s")],
}


def in_numpy(values, sort, dtype):
    if dtype is object or None not in values:
        return np.array(values, dtype)
    filled = np.array([LEVELS[sort][0] if v is None else v for v in values], dtype)
    return np.ma.array(filled, mask=[v is None for v in values])


def in_arrow(values, sort, dtype):
    if dtype != "dictionary":
        half = dtype == pa.float16()
        return pa.array(values).cast(dtype) if half else pa.array(values, dtype)
    codes = [None if value is None else LEVELS[sort].index(value) for value in values]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), LEVELS[sort], ordered=True)


def on_arrow(chunks):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks)))


def join_masked(parts):
    return np.ma.concatenate(parts) if np.ma.isMaskedArray(parts[0]) else np.concatenate(parts)


# For each library: its dtypes, how it makes a piece of a column, a column, and a frame.
LIBRARIES = {
    "list": (
        dict.fromkeys(NUMPY, (None,)),
        lambda v, *_: v,
        lambda p: [*itertools.chain(*p)],
        dict,
    ),
    "numpy": (NUMPY, in_numpy, join_masked, dict),
    "pandas": (
        PANDAS,
        lambda values, _, dtype: pd.Series(values, dtype=dtype),
        lambda parts: pd.concat(parts, ignore_index=True),
        pd.DataFrame,
    ),
    "pandas on Arrow": (ARROW, in_arrow, on_arrow, pd.DataFrame),
    "polars": (
        POLARS,
        lambda values, _, dtype: pl.Series(values, dtype=dtype),
        lambda parts: pl.concat(parts, rechunk=False),
        pl.DataFrame,
    ),
    "Arrow": (ARROW, in_arrow, pa.chunked_array, pa.table),
}
CASES = [
    pytest.param(library, sort, dtype, id=f"{library}-{sort}-{dtype}")
    for library, (dtypes, *_) in LIBRARIES.items()
    for sort in dtypes
    for dtype in dtypes[sort]
    # pandas cannot slice these.
    if not (library == "pandas on Arrow" and dtype == pa.string_view())
]


def values_of(sort, gaps):
    return [None if gaps and i in GAPS else LEVELS[sort][pick] for i, pick in enumerate(PICKS)]


def forms(library, sort, dtype, gaps):
    """The column whole, as a slice of a longer one, and in chunks."""
    (_, make, join, _), values = LIBRARIES[library], values_of(sort, gaps)
    return [
        join([make(values, sort, dtype)]),
        join([make(values[-3:] + values + values[:2], sort, dtype)[3:-2]]),
        join([make(values[a:b], sort, dtype) for a, b in [(0, 7), (7, 7), (7, N)]]),
    ]


def facts(fit):
    return np.r_[fit.params, fit.n_rows, fit.n_dropped]


@cache
def model():
    return gramfit.fit({"v": X}, Y)


def by_formula(formula):
    return lambda v, frame, **o: facts(gramfit.fit_formula(formula, frame({"y": Y, "v": v}), **o))


ROLES = {
    "feature": lambda v, frame, **o: facts(gramfit.fit(frame({"v": v}), Y, **o)),
    "named": lambda v, frame, **o: facts(
        gramfit.fit(frame({"v": v}), Y, categorical="v", refine=False, **o)
    ),
    "target": lambda v, frame, **o: gramfit.fit(X, frame({"v": v}), **o).params,
    "weight": lambda v, frame, **o: facts(gramfit.fit(X, Y, weights=frame({"v": v}), **o)),
    "label": lambda v, _, **o: gramfit.fit(X, Y, cov="cluster", clusters=v, **o).stderr,
    "predict": lambda v, frame, missing: model().predict(
        frame({"v": v}), missing=missing.replace("drop", "nan")
    ),
    "term": by_formula("y ~ v"),
    "category": by_formula("y ~ C(v)"),
    "hour": by_formula("y ~ I(v.dt.hour)"),
}
FORMULAS = ("term", "category", "hour")
# To save time, roles that read a column alike share out its forms: (form, gaps).
SHARED = {
    "target": [(0, False), (1, True), (2, False)],
    "weight": [(0, True), (1, False), (2, True)],
    "named": [(0, False), (1, True), (2, False)],
    "label": [(0, True), (1, False), (2, True)],
    "term": [(1, False)],
    "category": [(2, True)],
    "hour": [(0, False), (2, True)],
}


def refusal(role, sort, dtype):
    """What the column is said to hold, if it cannot play this role."""
    holds = "categories" if dtype is pl.Categorical else REFUSED.get(sort)
    as_dummies = (role, holds) in [("term", "text"), ("term", "categories")]
    as_dummies |= (role, holds) == ("feature", "categories")
    return None if as_dummies or role in ("label", "named", "category", "hour") else holds


@cache
def expected(role, sort, gaps):
    """From float64 arrays that are made here, with NaN in the gaps."""

    def plain(number):
        return np.array([np.nan if v is None else number(v) for v in values_of(sort, gaps)])

    if role == "label":
        return ROLES[role](plain(LEVELS[sort].index), dict, missing="drop")
    if role == "hour":
        columns = [plain(lambda value: value.hour)]
    elif role in ("named", "category") or (role in ("feature", "term") and sort in REFUSED):
        levels = LEVELS[sort] if REFUSED.get(sort) == "categories" else sorted(set(LEVELS[sort]))
        columns = [plain(level.__eq__) for level in levels[1:]]
    elif role == "term":
        columns = [plain(float)]
    else:
        return ROLES[role](plain(float), dict, missing="drop")
    return facts(gramfit.fit(np.column_stack(columns), Y, missing="drop"))


def check(role, column, frame, sort, dtype, gaps):
    if holds := refusal(role, sort, dtype):
        with pytest.raises(TypeError, match=f"olumn 'v' holds {holds}"):
            ROLES[role](column, frame, missing="drop")
    else:
        found = ROLES[role](column, frame, missing="drop")
        assert_allclose(found, expected(role, sort, gaps), 1e-11, err_msg=role)


@pytest.mark.parametrize(("library", "sort", "dtype"), CASES)
def test_every_role(library, sort, dtype):
    frame = LIBRARIES[library][-1]
    roles = [role for role in ROLES if role != "hour" or sort == "zoned"]
    for gaps in (False, True):
        # The back ends take turns, so that each meets every dtype in every role.
        backends = itertools.cycle(["auto", "numpy"] if gaps else ["numpy", "auto"])
        for form, column in enumerate(forms(library, sort, dtype, gaps)):
            with gramfit.config_context(backend=next(backends)):
                for role in roles:
                    if role not in SHARED or (form, gaps) in SHARED[role]:
                        check(role, column, frame, sort, dtype, gaps)
    for role in roles:
        if not refusal(role, sort, dtype):
            with pytest.raises(ValueError, match=f"at row {GAPS[0]}") as caught:
                ROLES[role](column, frame, missing="raise")
            if role not in FORMULAS:
                name = None if role in ("weight", "label") else "v"
                assert (caught.value.row, caught.value.column) == (GAPS[0], name), role
