"""Which columns cost the rows that missing="drop" left out."""

from typing import Protocol

import numpy as np

from gramfit._errors import warn
from gramfit._types import Ints
from gramfit.data.source import Schema

# A smaller loss widens a standard error by under 3%.
_HARMLESS_SHARE = 0.05
_NEARLY_ALL = 0.9
_MOST_NAMED = 6


class RowCounts(Protocol):
    """A State or a Record."""

    @property
    def n_rows(self) -> int: ...
    @property
    def n_dropped(self) -> int: ...
    @property
    def gaps(self) -> Ints | None: ...


def add_gaps(a: Ints | None, b: Ints | None) -> Ints | None:
    return b if a is None else a if b is None else a + b


def _name(schema: Schema, column: int) -> str:
    if (past := column - schema.n_features - schema.n_targets) >= 0:
        labels = ["absorb"] * bool(schema.absorb_names) + ["clusters"] * bool(schema.cluster_names)
        return ("weights", " or ".join(labels) or "clusters")[past]
    if isinstance(key := schema.key(column), str):
        return repr(key)
    argument, name = schema.describe(column)
    return "y" if argument == "y" and schema.single_target else f"{argument} {name}"


def by_column(counts: RowCounts, schema: Schema) -> str:
    """A sentence with the largest counts first, or "" if there are none."""
    if (gaps := counts.gaps) is None:
        return ""
    schema = schema.columns
    order = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)].tolist()
    shown = ", ".join(f"{gaps[j]:,} in {_name(schema, j)}" for j in order[:_MOST_NAMED])
    rest = f", and some in {len(order) - _MOST_NAMED:,} more" * (len(order) > _MOST_NAMED)
    return f"Rows were dropped for missing values: {shown}{rest}."


def warn_of_harm(counts: RowCounts, schema: Schema) -> None:
    """Dropping was asked for, so only a loss that is large and easy to overlook is pointed out."""
    if (gaps := counts.gaps) is None:
        return
    schema = schema.columns
    d, k, kept = schema.n_features, schema.n_targets, counts.n_rows
    total, targets = kept + counts.n_dropped, gaps[d : d + k]
    fullest = int(targets.argmin())
    # A row may have several gaps, so the counts give only a lower bound on what that target lost.
    others = targets.sum() - targets[fullest]
    lost = min(others, counts.n_dropped - (gaps.sum() - others))
    if lost > _HARMLESS_SHARE * (kept + lost):
        harm = (
            f"Gaps in other targets cost {_name(schema, d + fullest)} at least {lost:,} rows, "
            "since all targets share their rows. Fit each target by itself to keep them."
        )
    elif gaps[: d + k].min() < _NEARLY_ALL * total <= gaps.max():
        harm = (
            f"Only {kept:,} of {total:,} rows are left. Fill or leave out what is so often missing."
        )
    else:
        return
    warn(f"{harm} {by_column(counts, schema)}", UserWarning)
