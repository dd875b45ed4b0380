"""Which columns each product of factors has made, for a formula that was saved with no map."""

import re
from collections.abc import Sequence

from gramfit.design.syntax import Terms


def read_from_names(names: Sequence[str], terms: Terms) -> dict[str, list[int]]:
    """In a name, each factor may have a level in brackets."""
    texts = {text for term in terms for text, kind in term if kind != "literal"}
    factor = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    pattern = re.compile(rf"({factor})(?:\[.*?\])?(?::(?=(?:{factor})(?:[\[:]|\Z))|\Z)", re.DOTALL)
    made: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        made.setdefault(name if name in texts else ":".join(pattern.findall(name)), []).append(j)
    return made
