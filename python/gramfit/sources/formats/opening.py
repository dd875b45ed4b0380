"""From paths to files. A file's first bytes tell its format, whatever its name."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from gramfit._errors import InputError, Option
from gramfit.columns.label_values import are_numerals
from gramfit.sources.formats.columnar import TypedFile, arrow_stream, feather, parquet, stata
from gramfit.sources.formats.delimited import DelimitedFile
from gramfit.sources.formats.table import Key, ReadOptions, TableFile

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_TYPED = {
    b"PAR1": parquet,
    b"ARROW1": feather,
    b"\xff\xff\xff\xff": arrow_stream,
    b"<stata_d|[f-s][\0-\2]\1": stata,
}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def _natural(path: str) -> list[str | int]:
    """Sorts 2.csv before 10.csv."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", path))]


def _expand(paths: Paths) -> Iterator[str]:
    for given in paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]:
        path = os.path.expanduser(given)
        matches = [] if os.path.exists(path) else glob.glob(path)
        yield from sorted(matches, key=_natural) or [path]


def _open_folder(folder: str, options: ReadOptions) -> Iterator[TableFile]:
    """Parquet files, each with the columns that its path gives, as in year=2024/0.parquet."""
    if logs := [name for name in _LOGS if os.path.isdir(os.path.join(folder, name))]:
        fault = f"{folder} is a table of {_LOGS[logs[0]]}, whose log says which files are stale. "
        raise InputError(fault, "Read it with a library for that format.")
    listed = sorted(glob.glob("**", root_dir=folder, recursive=True), key=_natural)
    # Names that start with _ are a writer's records, unless a log further down is among them.
    names = [n.replace(os.sep, "/") for n in listed]
    names = [n for n in names if not re.search(r"(^|/)_(?!delta_log)[^=/]*(/|$)", n)]
    paths = {n: path for n in names if os.path.isfile(path := os.path.join(folder, n))}
    if not paths or not all(_start(path).startswith(b"PAR1") for path in paths.values()):
        fault = f"{folder} is a folder, but not one of Parquet files alone. "
        raise InputError(fault, f"Name its files, as in {os.path.join(folder, '*.csv')}.")
    pairs = (re.findall("([^/=]+)=([^/]*)/", name) for name in paths)
    keys = [{unquote(k): None if v == _NO_VALUE else unquote(v) for k, v in key} for key in pairs]
    words = {k for key in keys for k, v in key.items() if v and not are_numerals([v])}
    for path, key in zip(paths.values(), keys, strict=True):
        yield TypedFile(path, options, parquet, {k: (v, k not in words) for k, v in key.items()})


def _start(path: str) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is a pipe or a device, which cannot be read twice. Use a file.")
    with open(path, "rb") as file:
        return file.read(8)


def _open(path: str, options: ReadOptions, keys: Sequence[Key]) -> Iterable[TableFile]:
    if os.path.isdir(path):
        return _open_folder(path, options)
    start = _start(path)
    for magic, read in _TYPED.items():
        if re.match(magic, start):
            return [TypedFile(path, options, read, {})]
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from gramfit.sources.formats.workbook import open_sheet

        return [open_sheet(path, options, keys)]
    return [DelimitedFile(path, options, keys)]


def open_files(paths: Paths, options: ReadOptions, keys: Sequence[Key]) -> list[TableFile]:
    """Each file counts once, however many patterns match it. It should have the columns `keys`."""
    files: dict[str, TableFile] = {}
    for file in (file for path in _expand(paths) for file in _open(path, options, keys)):
        files.setdefault(os.path.normcase(os.path.realpath(file.path)), file)
    if not files:
        raise ValueError("paths is empty. Name at least one file.")
    if all(isinstance(file, TypedFile) for file in files.values()):
        for name in filter(vars(options).get, ("skip_rows", "skip_footer", "totals")):
            raise InputError(Option(name), " is for text and sheets. Filter these rows first.")
    return list(files.values())
