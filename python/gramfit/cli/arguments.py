"""The arguments that the commands which read files share."""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

from gramfit._checks import split_names

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def _name_list(text: str) -> list[str]:
    if not (names := split_names(text)):
        raise argparse.ArgumentTypeError("it is empty")
    return names


# For an option that takes A,B and may be repeated.
NAME_LIST: dict[str, Any] = {"type": _name_list, "action": "extend", "metavar": "A,B"}


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="CSV or TSV (either may be gzipped), Parquet or a folder of it, Arrow, Stata or Excel",
    )
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        default=sys.stderr.isatty(),
        help="show a progress bar (default: on a terminal)",
    )
    parser.add_argument(
        "--sheet", help="a workbook's sheet, by name or from 0 (default: the first visible table)"
    )
    group = parser.add_argument_group(
        "reading text files (by default, their form is found from each)"
    )
    group.add_argument(
        "--sep",
        type=lambda sep: _SEPARATOR_NAMES.get(sep, sep),
        metavar="CHAR",
        help="the separator: a character, 'tab' or 'space'",
    )
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
    group.add_argument("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns"
    )
    group.add_argument("--skip-rows", type=int, metavar="N", help="lines above the table")
    group.add_argument(
        "--skip-footer", type=int, metavar="N", help="lines below it, blank ones not counted"
    )
    group.add_argument(
        "--na-values",
        **NAME_LIST,
        default=[],
        help="more cells that mean missing, as in --na-values=-999,unknown",
    )
    group.add_argument(
        "--keep-default-na",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether NA, null and the like mean missing (default: they do)",
    )
    group.add_argument(
        "--totals", choices=("skip", "keep"), help="rows labelled Total, Subtotal or Average"
    )


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str]) -> None:
    """Refuse, before the long work, to write where we cannot or over what we read."""
    paths = [path for path in outputs if path is not None]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise ValueError(f"{paths[0]} is given for two outputs. Give each its own name.")
    for path in paths:
        if os.path.isdir(path or "."):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path or ".")
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise ValueError(f"{path} cannot be written: there is no folder {folder}.")
        if os.path.exists(path) and any(os.path.samefile(path, read) for read in inputs):
            raise ValueError(f"{path} is also an input, and would be lost. Choose another name.")
