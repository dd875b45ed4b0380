"""Any SciPy sparse matrix or array as a part of a table, once its index arrays are checked.

SciPy's loops trust those arrays, and crash on bad ones.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfit._errors import InputError, InputTypeError
from gramfit._types import Array, DataLike, Sparse
from gramfit.columns.views import IN_PLACE


def is_sparse(data: DataLike) -> bool:
    module = sys.modules.get("scipy.sparse")
    return bool(module and module.issparse(data))


def is_sparse_series(data: DataLike) -> bool:
    """Whether it is a pandas column that stores only what is not zero."""
    fill = getattr(getattr(data, "dtype", None), "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and bool(fill == 0)


def _entry_type(given: np.dtype[Any]) -> type:
    """Copied float32 entries stay so, since rank is judged at their precision."""
    return np.float32 if given == np.float32 else np.float64


def join_series(columns: Sequence[DataLike]) -> Sparse:
    """Such columns, side by side. Their entries are copied once."""
    from scipy.sparse import csc_array

    arrays = [column.array for column in columns]
    dtype = _entry_type(np.result_type(*{array.sp_values.dtype for array in arrays}))
    values: Array = np.concatenate(
        [array.sp_values for array in arrays], dtype=dtype, casting="unsafe"
    )
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    starts = np.cumsum([0, *(len(array.sp_values) for array in arrays)])
    return open_sparse(csc_array((values, rows, starts), (len(arrays[0]), len(arrays))), "X")


def _check_range(indices: Array, count: int) -> None:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError("its indices are not a vector of integers")
    # Read as unsigned, a negative index is large, so one scan does.
    if len(indices) and indices.view(indices.dtype.str.replace("i", "u")).max() >= min(
        count, np.iinfo(indices.dtype).max + 1
    ):
        raise ValueError(f"an index is outside 0 to {count - 1}")


def _check_compressed(matrix: Any, lines: int, across: int) -> None:
    starts = matrix.indptr
    if starts.dtype.kind not in "iu" or starts.shape != (lines + 1,):
        raise ValueError(f"indptr is not {lines + 1} integers")
    if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError("indptr does not rise from 0")
    if starts[-1] > min(len(matrix.indices), len(matrix.data)):
        raise ValueError("indptr points past the end of indices or data")
    _check_range(matrix.indices[: starts[-1]], across)


def _viewed(matrix: Any, shape: tuple[int, int]) -> Any:
    """A new array on the same memory: SciPy caches flags on an object, and some go stale."""
    _check_compressed(matrix, *(shape if matrix.format == "csr" else shape[::-1]))
    if matrix.data.ndim != 1:
        raise ValueError("its data is not a vector")
    view = getattr(sys.modules["scipy.sparse"], f"{matrix.format}_array")(shape)
    count = matrix.indptr[-1]
    narrow = matrix.indices.dtype == matrix.indptr.dtype == np.int32 and max(shape) < 2**31
    view.indices, view.indptr = (
        np.require(index, np.int32 if narrow else np.int64, ["C", "A"])
        for index in (matrix.indices[:count], matrix.indptr)
    )
    dtype = matrix.dtype if matrix.dtype in IN_PLACE else np.float64
    view.data = np.require(matrix.data[:count], dtype, ["C", "A"])
    if matrix.dtype == np.bool_ and not view.has_canonical_format:
        view = view.copy()
        view.sum_duplicates()  # True twice is True, where the back ends would add them up
    # A range of rows is found in each column by bisection.
    return view if view.format == "csr" or view.has_sorted_indices else view.tocsr()


def _converted(matrix: Any, shape: tuple[int, int]) -> Any:
    sparse = sys.modules["scipy.sparse"]
    if matrix.format == "bsr":
        _check_compressed(matrix, *np.floor_divide(shape, matrix.blocksize))
    elif matrix.format == "lil":
        lengths = [list(map(len, lists)) for lists in (matrix.rows, matrix.data)]
        if lengths[0] != lengths[1] or len(lengths[0]) != shape[0]:
            raise ValueError("its rows and data differ in length")
    elif matrix.format == "dia":
        matrix = sparse.dia_array((matrix.data, matrix.offsets), shape=shape)
    elif matrix.format == "csr":
        _check_compressed(matrix, 1, shape[0])
    coo = matrix.tocoo()
    places = (coo.row, coo.col) if coo.ndim == 2 else (coo.col, coo.row)
    for indices, count in zip(places, shape, strict=True):
        _check_range(indices, count)
    # Repeated entries add up next, and booleans must do so as booleans.
    dtype = coo.dtype if coo.dtype == np.bool_ else _entry_type(coo.dtype)
    values = coo.data.astype(dtype, copy=False)
    return sparse.csr_array((values, places), shape=shape)


def open_sparse(matrix: DataLike, argument: str) -> Sparse:
    """CSR, and CSC whose indices are sorted, are not copied. A vector is one column."""
    if matrix.dtype.kind not in "fiub":
        raise InputTypeError(
            f"{argument} is a sparse matrix of {matrix.dtype}. Convert it to real numbers."
        )
    shape = matrix.shape if matrix.ndim == 2 else (matrix.shape[0], 1)
    viewed = matrix.ndim == 2 and matrix.format in ("csr", "csc")
    try:
        with np.errstate(over="ignore"):
            return Sparse.of((_viewed if viewed else _converted)(matrix, shape))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{argument} is a malformed sparse matrix: {error}.") from error
