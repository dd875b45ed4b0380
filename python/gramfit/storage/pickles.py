"""Pickles hold the bytes of the saved format, so that private classes are free to change.

They name public classes by their public names, and `restore`, which must stay where it is.
"""

import copyreg
import io
import sys
from importlib.machinery import ModuleSpec
from typing import Any

from gramfit.design.protocol import Design
from gramfit.moments.levels import Accumulated
from gramfit.results.descent import Descent
from gramfit.results.fit import Fit
from gramfit.results.page import Summary
from gramfit.storage.container import write_container
from gramfit.storage.loading import READERS, read
from gramfit.storage.saving import contents_of


def publish(namespace: dict[str, Any]) -> None:
    """Have pickles name a package's classes and functions as users import them."""
    for name in namespace["__all__"]:
        if callable(namespace.get(name)):
            namespace[name].__module__ = namespace["__name__"]


def pack(value: object) -> bytes:
    """The bytes from which `restore` makes this value again."""
    write_container(buffer := io.BytesIO(), *contents_of(value))
    return buffer.getvalue()


def restore(content: bytes, formula: dict[str, Any] | None = None) -> Any:
    value = read(io.BytesIO(content), "This pickle", READERS)
    return value if formula is None else Fit(value._record, formula_design(formula))


def pack_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    """Pack the private attributes of a scikit-learn estimator."""
    packed: dict[str, bytes] = {
        name: pack(each) for name, each in attributes.items() if name in ("_line", "_schema")
    }
    if state := attributes.get("_state"):
        packed["_state"] = pack(Accumulated(attributes["_schema"], state))
    return attributes | packed


def restore_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    """The first release did not pack them."""
    names = ("_line", "_schema", "_state")
    held = {
        name: restore(attributes[name]) for name in names if type(attributes.get(name)) is bytes
    }
    if "_state" in held:
        held["_state"] = held["_state"].state
    return attributes | held


def formula_design(state: dict[str, Any]) -> Design:
    from gramfit.design.formula import FormulaDesign  # needs the `formula` extra

    return FormulaDesign(**state)


copyreg.pickle(Fit, lambda fit: (restore, (pack(fit), fit._design.state())))
copyreg.pickle(Descent, lambda descent: (restore, (pack(descent),)))
copyreg.pickle(Summary, lambda summary: (restore, (pack(summary),)))


class ReleasedModules:
    """The last finder that Python asks, so it hears only of modules that do not exist."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(("gramfit.model", "gramfit.solve.")):
            return None
        from gramfit.storage import released

        return released.find_spec(name)


sys.meta_path.append(ReleasedModules)
