"""Pickles hold the bytes of the saved format, so that private classes are free to change.

They name public classes by their public names, and the two `restore` functions, which must stay.
"""

import copyreg
import io
from typing import Any

from gramfit.moments.levels import Accumulated
from gramfit.results.descent import Descent
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.results.page import Summary
from gramfit.storage import migration
from gramfit.storage.container import version_of, write_container
from gramfit.storage.fits import split_objects, with_objects
from gramfit.storage.loading import READERS, read
from gramfit.storage.saving import fields_of


def publish(namespace: dict[str, Any]) -> None:
    """Have pickles name a package's classes and functions as users import them."""
    for name in namespace["__all__"]:
        if callable(namespace.get(name)):
            namespace[name].__module__ = namespace["__name__"]
    migration.answer_old_names()


def pack(value: object) -> bytes:
    """The bytes from which `restore` makes this value again."""
    fields = fields_of(value)
    write_container(buffer := io.BytesIO(), fields.header, fields.arrays)
    return buffer.getvalue()


def restore(
    content: bytes, formula: dict[str, Any] | None = None, objects: dict[str, Any] | None = None
) -> Any:
    """`objects` are those of many fits that the format cannot hold: labels, and a pandas index."""
    content = migration.packed(content)
    value = read(io.BytesIO(content), "This pickle", READERS)
    if objects:
        value = with_objects(value, objects)
    if formula is None:
        return value
    from gramfit.storage.formulas import unpickle_formula, with_formula  # needs the `formula` extra

    return with_formula(value, unpickle_formula(formula, version_of(content)))


def restore_stages(second: Fit, first: Fit) -> Fit:
    return Fit(second._results, second._design, first)


def _formula_of(result: Fit | Fits) -> dict[str, Any] | None:
    if (formula := result._design.state()) is None:
        return None
    from gramfit.storage.formulas import stored_formula

    return stored_formula(formula)


def _reduce_fit(fit: Fit) -> tuple[Any, ...]:
    if fit.first_stage:
        return restore_stages, (Fit(fit._results, fit._design), fit.first_stage)
    return restore, (pack(fit), _formula_of(fit))


def _reduce_fits(fits: Fits) -> tuple[Any, ...]:
    plain, objects = split_objects(fits)
    return restore, (pack(plain), _formula_of(fits), objects)


def pack_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    """Pack the private attributes of a scikit-learn estimator."""
    packed: dict[str, bytes] = {
        name: pack(value) for name, value in attributes.items() if name in ("_line", "_schema")
    }
    if state := attributes.get("_state"):
        packed["_state"] = pack(Accumulated(attributes["_schema"], state))
    return attributes | packed


def restore_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = migration.upgrade_estimator(attributes)
    names = ("_line", "_schema", "_state")
    restored = {name: restore(attributes[name]) for name in names if attributes.get(name)}
    if "_state" in restored:
        restored["_state"] = restored["_state"].moments
    return attributes | restored


copyreg.pickle(Fit, _reduce_fit)
copyreg.pickle(Fits, _reduce_fits)
copyreg.pickle(Descent, lambda descent: (restore, (pack(descent),)))
copyreg.pickle(Summary, lambda summary: (restore, (pack(summary),)))
