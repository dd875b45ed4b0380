"""NumPy arrays and whatever converts to one."""

import datetime

import numpy as np

from gramfit._tables import spans
from gramfit._types import Array, DataLike, Table
from gramfit.data.reader import Reader

_READ_IN_PLACE = frozenset(map(np.dtype, "df?" + np.typecodes["AllInteger"]))
_ADVICE = {
    "c": "complex numbers. Fit the real and imaginary parts as separate columns",
    "M": "dates. Convert them to numbers first, such as days since a start",
    "m": "durations. Convert them to numbers first, such as seconds",
    "V": "records. Pass a data frame, or use numpy.lib.recfunctions.structured_to_unstructured",
}
_TEXT = "text. Convert it to numbers, or encode categories with gramfit.fit_formula"
_REFUSED_OBJECTS: tuple[tuple[tuple[type, ...], str], ...] = (
    ((str, bytes), _TEXT),
    ((complex, np.complexfloating), _ADVICE["c"]),
    ((datetime.date, datetime.time, np.datetime64), _ADVICE["M"]),
    ((datetime.timedelta, np.timedelta64), _ADVICE["m"]),
)


def reads_in_place(array: Array) -> bool:
    return array.dtype in _READ_IN_PLACE


def _check_objects(array: Array, argument: str) -> None:
    """NumPy would read "1.5" as a number, and a date as a count of days."""
    for part in spans(len(array), (1 << 16) // max(array.shape[1], 1)):
        for kind in set(map(type, array[part].flat)):
            for refused, advice in _REFUSED_OBJECTS:
                if issubclass(kind, refused):
                    raise TypeError(f"{argument} holds {advice}.")


class ArrayReader(Reader):
    def __init__(self, data: DataLike, argument: str) -> None:
        if hasattr(data, "toarray") and hasattr(data, "nnz"):
            raise TypeError(
                f"{argument} is a sparse matrix, and gramfit fits dense data. Pass "
                f"{argument}.toarray(), or dense slices of rows to gramfit.fit_batches."
            )
        if data is None:
            raise TypeError(f"{argument} must be an array or a data frame; got None.")
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{argument} has rows of different lengths.") from error
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"{argument} holds {_ADVICE.get(array.dtype.kind, _TEXT)}.")
        if array.ndim not in (1, 2):
            raise ValueError(
                f"{argument} must have 1 or 2 dimensions, with a row for each observation; "
                f"got {type(data).__name__} of shape {array.shape}."
            )
        self.flat = array.ndim == 1
        self._array = array[:, None] if self.flat else array
        self._argument = argument
        self.n_rows, self.n_cols = self._array.shape
        mask = getattr(data, "mask", None) if type(data) is not np.ndarray else None
        masked = isinstance(mask, np.ndarray) and mask.shape == array.shape
        self._mask = np.reshape(mask, self._array.shape) if masked and mask is not None else None
        if array.dtype.kind == "O":
            _check_objects(self._array, argument)
        if masked or not reads_in_place(array):
            self.copied_cols = self.n_cols

    def read(self, rows: slice, columns: slice = slice(None)) -> Table:
        if not self.copied_cols:
            return self._array[rows, columns]
        try:
            with np.errstate(over="ignore"):
                values = self._array[rows, columns].astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f"{self._argument} holds a value that is not a number: {error}."
            ) from error
        if self._mask is not None:
            values[self._mask[rows, columns]] = np.nan
        return values
