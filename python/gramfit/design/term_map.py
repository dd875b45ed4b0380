"""Which columns each product of a formula's factors has made, under the names that users give."""

import re
from collections.abc import Mapping, Sequence

from gramfit.design.syntax import Terms, indicator_call, parts_of


def with_plain_names(made: Mapping[str, list[int]], terms: Terms) -> dict[str, list[int]]:
    """So that "town" finds C(town), "town:x" finds C(town):x, and i(town, x) finds itself."""
    columns = dict(made)
    for term in terms:
        factors = [factor for factor in term if factor[1] != "literal"]
        if (name := ":".join(text for text, _ in factors)) in made and "(" in name:
            columns.setdefault(":".join(parts_of(factor).name for factor in factors), made[name])
            text, kind = factors[0]
            if kind == "indicators" and len(indicator_call(text).args) == len(factors):
                columns[text] = made[name]
    return columns


def read_from_names(names: Sequence[str], terms: Terms) -> dict[str, list[int]]:
    """For a formula that was saved with no map. Each factor may have a level in brackets."""
    texts = {text for term in terms for text, kind in term if kind != "literal"}
    factor = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    pattern = re.compile(rf"({factor})(?:\[.*?\])?(?::(?=(?:{factor})(?:[\[:]|\Z))|\Z)", re.DOTALL)
    made: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        made.setdefault(name if name in texts else ":".join(pattern.findall(name)), []).append(j)
    return made
