"""From blocks whose categories are `Labels` to blocks with a column for each term.

No dummy is built. The codes stay as they are, and only the table from code to column changes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramfit._errors import InputError, Message, Option, list_names
from gramfit._limits import check_memory
from gramfit._tables import columns_of, dense, parts_of, side_by_side
from gramfit._types import Flags, Indicators, Mixed, Table
from gramfit.columns.levels import Codes, Levels, about, present, used
from gramfit.columns.merging import union
from gramfit.columns.reader import Labels
from gramfit.sources.bad_values import DROP_ADVICE, raise_for_bad_value
from gramfit.sources.source import Block, Category, Schema


def _categories(block: Block) -> list[Labels]:
    return [part for part in parts_of(block.x) if isinstance(part, Labels)]


def levels_in(block: Block) -> list[Levels]:
    """For each category, the levels of the rows that are present."""
    return [present(Codes(part.codes, part.levels), block.weights) for part in _categories(block)]


def unite_levels(given: Schema, a: Sequence[Levels], b: Sequence[Levels]) -> list[Levels]:
    united = []
    for j, one, other in zip(given.categorical, a, b, strict=True):
        with about(f"X column {given.key(j)!r}", given.key(j)):
            united.append(union(one, other))
    return united


def coded_schema(
    given: Schema, levels: Sequence[Levels], references: Sequence[bool] = ()
) -> Schema:
    """The terms of the `given` columns. By default no level is a reference."""
    references = references or [False] * len(levels)
    categories = tuple(map(Category, given.categorical, levels, references))
    names = [[name] for name in given.labels()]
    for category in categories:
        (name,), mark = names[category.column], "T." * category.reference
        names[category.column] = [f"{name}[{mark}{level}]" for level in category.shown]
    terms = tuple(term for of_column in names for term in of_column)
    if len(set(terms)) < len(terms):
        repeated = [term for term, count in Counter(terms).items() if count > 1]
        raise InputError(f"Two terms would have the name {list_names(repeated)}. Rename a column.")
    return replace(
        given,
        n_features=len(terms),
        feature_names=terms,
        categorical=(),
        categories=categories,
        given=given,
    )


def describe_largest(schema: Schema) -> tuple[str, int]:
    """For a message: the category that has most levels, and how many."""
    category = max(schema.categories, key=lambda category: len(category.levels))
    count = len(category.levels)
    return f"X column {schema.columns.key(category.column)!r} has {count:,} levels", count


def check_terms(schema: Schema, way_out: str) -> None:
    """Raise if the moments of so many terms would not fit in memory."""
    advice = ". Leave it out if it is an ID, merge its rare levels, or absorb it with "
    remedy = Message(describe_largest(schema)[0], advice, Option("absorb"), ". ", way_out)
    check_memory(schema.n_features, remedy)


def _refuse_unseen(block: Block, labels: Labels, category: Category, unseen: Flags) -> None:
    if not (unseen := unseen & used(Codes(labels.codes, labels.levels), block.weights)).any():
        return
    rows = np.append(unseen, False)[labels.codes] & (block.weights is None or block.weights != 0)
    row, key = int(rows.argmax()), block.schema.key(category.column)
    raise InputError(
        f"X column {key!r} has levels that the fit has not seen, first at {block.locate(row)}: "
        f"{list_names(labels.levels[unseen].names)}. It knows "
        f"{list_names(category.levels.names)}. predict gives NaN for such rows with ",
        Option("unseen", "nan"),
        ".",
        row=block.first_row + row,
        column=key,
    )


def encode(
    schema: Schema, block: Block, advice: str | None = DROP_ADVICE, unseen: str = "raise"
) -> Block:
    """A missing level raises with `advice`, and an `unseen` one raises. Else its row gets a NaN.

    With "ignore", an unseen level has no column. That is for rows which the fit will remove.
    """
    coded, unknown = {}, []
    for labels, category in zip(_categories(block), schema.categories, strict=True):
        key = schema.columns.key(category.column)
        with about(f"X column {key!r}", key):
            places = category.levels.find(labels.levels, labels.codes).astype(np.int64)
        if labels.codes.min(initial=0) < 0:
            if advice is None:
                unknown.append(labels.codes < 0)
            elif block.weights is None or block.weights[labels.codes < 0].any():
                raise_for_bad_value(block, advice)
        if (new := places < 0).any():
            if unseen == "raise":
                _refuse_unseen(block, labels, category, new)
            elif unseen == "nan":
                unknown.append(new[labels.codes])
        columns = np.maximum(places - category.reference, -1)
        coded[id(labels)] = Indicators(labels.codes, columns, len(category.shown))
    parts = (coded.get(id(part), part) for part in parts_of(block.x))
    kept = tuple(part for part in parts if not isinstance(part, Indicators) or part.width)
    x: Table = Mixed(kept) if kept else np.empty((len(block), 0))
    if unknown:
        # A category of one level has no column to show a NaN in.
        first = np.where(np.any(unknown, axis=0), np.nan, dense(columns_of(x, slice(1)))[:, 0])
        x = side_by_side(Mixed(((first,),)), columns_of(x, slice(1, None)))
    return replace(block, x=x, schema=schema)
