"""Whether code means the same on new rows. If not, a digest ties it to the fitted ones."""

import ast
import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gramfit._errors import InputError
from gramfit._types import Flags
from gramfit.design.evaluate import Evaluator
from gramfit.design.shifts import within_part
from gramfit.design.syntax import Factor, code_of
from gramfit.design.values import Values, agree, as_frame, rows_in, take


def _on_parts(evaluator: Evaluator, node: ast.expr, wanted: Flags) -> Iterator[tuple[slice, Any]]:
    rows = np.flatnonzero(wanted)
    half = len(rows) // 2
    # Two runs start a row apart, so that no period in the data can fit them all.
    short = rows[:2], rows[1:3], rows[half : half + 7], rows[-5:]
    # A result of few values, such as a bin, often agrees by chance on one pair of rows.
    pairs = (rows[at : at + 2] for at in range(3, len(rows) - 1, max(len(rows) // 12, 2)))
    for run in (*short, *pairs, rows[:half], rows[half:]):
        if not len(run):
            continue
        part = slice(run[0], run[-1] + 1)
        columns, integers = (
            {name: given[name].part(part) for name in evaluator.reads(node) if name in given}
            for given in (evaluator.columns, evaluator.integers)
        )
        earlier = evaluator.earlier and partial(within_part, evaluator.earlier, part)
        other = replace(
            evaluator, columns=columns, integers=integers, learning=False, earlier=earlier
        )
        # Code that fails on a few rows fails aloud at predict too.
        with contextlib.suppress(Exception):
            yield part, other.evaluate(node, wanted[part])


def _applies(evaluator: Evaluator, node: ast.expr, whole: Values, wanted: Flags) -> bool:
    """Whether any run of the rows, taken alone, gets the values that it has among all of them.

    Missing values do not count, so a lag passes. A rank or a running total does not.
    """
    for part, alone in () if evaluator.is_rowwise(node) else _on_parts(evaluator, node, wanted):
        if not isinstance(alone, Values):
            return False
        both = np.flatnonzero(wanted[part] & ~alone.gaps & ~whole.gaps[part])
        if len(both) and not agree(take(whole.data, both + part.start), take(alone.data, both)):
            return False
    return True


def _digest(parts: Sequence[Values], rows: Flags) -> str:
    digest = hashlib.sha256()
    for part in parts:
        table = as_frame(take(part.data, rows_in(rows & ~part.gaps)))
        digest.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def check_new_rows(evaluator: Evaluator, factor: Factor, result: Values, wanted: Flags) -> None:
    """While learning, tie the factor to these rows if need be. Later, raise on any others."""
    name, code, digests = factor[0], code_of(factor), evaluator.spec.digests
    parts = [*(evaluator.columns[column] for column in evaluator.reads(code)), result]
    if evaluator.learning:
        with np.errstate(all="ignore"):
            if not _applies(evaluator, code, result, wanted):
                digests[name] = _digest(parts, wanted)
    elif name in digests and digests[name] != _digest(parts, wanted):
        raise InputError(
            f"{name} depends on all the rows that it is given, so on other rows it would not "
            "mean what it did in the fit. Make it a column of the frame, or use a transform "
            "that keeps what it learns: center(), scale(), poly() or bs()."
        )
