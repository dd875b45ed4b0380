"""The designs of the two stages of "y ~ w | price ~ tax", from the one with all its terms."""

from dataclasses import replace

import numpy as np

from gramfit._types import Ints
from gramfit.design.formula import FormulaDesign
from gramfit.design.stages import Stages, with_targets
from gramfit.design.syntax import Terms, code_of, factors_of, uses
from gramfit.sources.source import Schema


def _columns_of(design: FormulaDesign, terms: Terms) -> Ints:
    """A term makes the product of its factors, and any part of that which no earlier term made."""
    every = design.sides["rhs"]
    names = [":".join(text for text, kind in term if kind != "literal") for term in every]

    def maker(product: str) -> int:
        if product in names:
            return names.index(product)
        return next(i for i, term in enumerate(every) if _is_part(product, term))

    made = (
        columns for product, columns in design.products.items() if every[maker(product)] in terms
    )
    return np.array(sorted(j for columns in made for j in columns), dtype=np.int64)


def _is_part(product: str, term: list[tuple[str, str]]) -> bool:
    rest = f":{product}:"
    for text, _ in term:
        rest = rest.replace(f":{text}:", ":")
    return rest == ":"


def _reads(design: FormulaDesign, terms: Terms) -> list[str]:
    used = {name for factor in factors_of(terms) for name, _ in uses(code_of(factor))}
    return [name for name in design.reads["rhs"] if name in used]


def _without(design: FormulaDesign, schema: Schema, terms: Terms) -> tuple[Schema, FormulaDesign]:
    right = [term for term in design.sides["rhs"] if term not in terms]
    kept = np.delete(np.arange(schema.n_features), _columns_of(design, terms)).tolist()
    names, places = [design.names["rhs"][j] for j in kept], {j: i for i, j in enumerate(kept)}
    design = replace(
        design,
        sides=design.sides | {"rhs": right},
        reads=design.reads | {"rhs": _reads(design, right)},
        names=design.names | {"rhs": names},
        products={
            product: [places[j] for j in columns]
            for product, columns in design.products.items()
            if columns[0] in places
        },
    )
    products = design.term_map()
    return replace(schema, n_features=len(kept), feature_names=(*names,), products=products), design


def formula_stages(
    design: FormulaDesign, endogenous: Terms, instruments: Terms, schema: Schema
) -> Stages:
    columns = _columns_of(design, endogenous)
    targets = [design.names["rhs"][j] for j in columns]
    first_schema, first = _without(design, schema, endogenous)
    first = replace(
        first,
        sides=first.sides | {"lhs": endogenous},
        reads=first.reads | {"lhs": _reads(design, endogenous)},
        names=first.names | {"lhs": targets},
    )
    return Stages(
        columns,
        _columns_of(design, instruments),
        (with_targets(first_schema, targets), first),
        _without(design, schema, instruments),
    )
