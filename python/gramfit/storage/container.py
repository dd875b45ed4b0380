"""The bytes of a saved file: a version line, a line of JSON, raw arrays and a checksum."""

import json
import math
import re
import zlib
from typing import Any, BinaryIO

import numpy as np

from gramfit._types import Array

VERSION = 3
FLOAT, INT, FLAG = "<f8", "<i8", "|b1"
_FIRST_LINE = re.compile(rb"gramfit format (\d{1,9})\n")
_CHECKSUM_BYTES = 4


class DamagedError(Exception):
    """A file breaks the format. The message says how."""


def write_container(
    file: BinaryIO, header: dict[str, Any], arrays: dict[str, Any], version: int = VERSION
) -> None:
    """Arrays that are None are left out."""
    stored = {}
    for name, values in arrays.items():
        if values is not None:
            array = np.asarray(values)
            dtype = {"f": FLOAT, "i": INT, "b": FLAG}[array.dtype.kind]
            stored[name] = np.asarray(array, dtype=dtype, order="C")
    index = [[name, array.dtype.str, array.shape] for name, array in stored.items()]
    text = f"gramfit format {version}\n{json.dumps({**header, 'arrays': index})}\n"
    checksum = 0
    for part in (memoryview(text.encode("ascii")), *(a.ravel().data for a in stored.values())):
        file.write(part)
        checksum = zlib.crc32(part, checksum)
    file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))


def _split_arrays(index: Any, body: memoryview) -> dict[str, Array]:
    arrays = {}
    for name, dtype, shape in index:
        if dtype not in (FLOAT, INT, FLAG) or not all(type(n) is int and n >= 0 for n in shape):
            raise DamagedError(f"{name!r} has an invalid type or shape")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(body):
            raise DamagedError(f"{name!r} is larger than the file")
        # The copy is aligned, and in this machine's byte order.
        arrays[name] = np.frombuffer(body[:size], dtype).reshape(shape).astype(dtype[1:])
        body = body[size:]
    if len(body):
        raise DamagedError("it has bytes that belong to no array")
    return arrays


def version_of(content: bytes) -> int:
    """Of bytes that `read_container` has accepted."""
    return int(content[:32].split()[2])


def read_container(file: BinaryIO, name: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header, with the key `version` added, and the arrays.

    Memory use is bounded by the size of the file.
    """
    first = file.readline(32)
    if not (match := _FIRST_LINE.fullmatch(first)):
        raise ValueError(
            f"{name} is not a gramfit file, or is truncated. "
            "load opens what the save of a Fit, Fits or Moments writes."
        )
    if int(match[1]) > VERSION:
        raise ValueError(
            f"{name} has format version {int(match[1])}, from a newer gramfit. This one "
            f"reads up to version {VERSION}. Upgrade gramfit to open it."
        )
    text, rest = file.readline(), memoryview(file.read())
    body, checksum = rest[:-_CHECKSUM_BYTES], rest[-_CHECKSUM_BYTES:]
    if zlib.crc32(body, zlib.crc32(first + text)).to_bytes(_CHECKSUM_BYTES, "little") != checksum:
        raise DamagedError("its checksum is wrong")
    try:
        header = json.loads(text) | {"version": int(match[1])}
        return header, _split_arrays(header["arrays"], body)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedError("its header cannot be read") from error
