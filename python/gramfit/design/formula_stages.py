"""The designs of the two stages of "y ~ w | price ~ tax", from the one with all its terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramfit._types import Ints
from gramfit.design.cells import Product
from gramfit.design.formula import FormulaDesign
from gramfit.design.parser import Parsed
from gramfit.design.stages import Stages, with_targets
from gramfit.design.syntax import Terms, factors_of, names_in
from gramfit.sources.source import Schema


def _columns_of(terms: Terms, every: Terms, products: Sequence[Product]) -> Ints:
    """A term makes the product of its factors, and any part of that which no earlier term made."""
    spans, columns = [{text for text, _ in factors_of([term])} for term in every], list[int]()
    for product in products:
        names = {*product.factors}
        maker = spans.index(names) if names in spans else [names < s for s in spans].index(True)
        columns += product.columns if every[maker] in terms else ()
    return np.array(columns, dtype=np.int64)


def _with_side(design: FormulaDesign, side: str, terms: Terms, names: list[str]) -> FormulaDesign:
    """The terms are among those on its right."""
    reads = list(filter(names_in(factors_of(terms)).__contains__, design.reads["rhs"]))
    return replace(
        design,
        sides=design.sides | {side: terms},
        reads=design.reads | {side: reads},
        names=design.names | {side: names},
    )


def _without(
    design: FormulaDesign, schema: Schema, terms: Terms, columns: Ints
) -> tuple[Schema, FormulaDesign]:
    right = [term for term in design.sides["rhs"] if term not in terms]
    kept = np.delete(np.arange(schema.n_features), columns).tolist()
    names, places = [design.names["rhs"][j] for j in kept], {j: i for i, j in enumerate(kept)}
    made = {key: [places[j] for j in js] for key, js in design.products.items() if js[0] in places}
    design = replace(_with_side(design, "rhs", right, names), products=made)
    products = design.term_map()
    return replace(schema, n_features=len(kept), feature_names=(*names,), products=products), design


def formula_stages(
    design: FormulaDesign, parsed: Parsed, products: Sequence[Product], schema: Schema
) -> Stages:
    endogenous = _columns_of(parsed.endogenous, design.sides["rhs"], products)
    excluded = _columns_of(parsed.instruments, design.sides["rhs"], products)
    targets = [design.names["rhs"][j] for j in endogenous]
    explaining = _with_side(design, "lhs", parsed.endogenous, targets)
    first = _without(explaining, with_targets(schema, targets), parsed.endogenous, endogenous)
    second = _without(design, schema, parsed.instruments, excluded)
    return Stages(endogenous, excluded, first, second)
