"""All that is known of what earlier releases stored, and how it becomes today's format.

The first release (00a4115) wrote format 1, and the second (7122812) formats 1 and 2. The first
also pickled its private classes. Those load as stand-ins, which are written out in format 1 and
read like a file. So nothing here depends on the fields of today's private classes.
"""

import ast
import io
import math
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partialmethod
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gramfit._types import Array
from gramfit.design.term_map import read_from_names
from gramfit.storage.container import VERSION, DamagedError, write_container

# Formats 1 and 2


def upgrade(
    header: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The fields of a file in today's format. They have not been checked yet."""
    if header["version"] == VERSION:
        return header, arrays
    try:
        header["label_sets"] = [
            [role, name]
            for role, key in (("clusters", "cluster_names"), ("absorb", "absorb_names"))
            for name in header.pop(key, None) or ()
        ]
        if "absorb_levels" in header:  # a blank zone is one that is not known
            listed = header["absorb_levels"]
            header["absorb_levels"] = [{"values": v, "zone": "", "spelt": False} for v in listed]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedError("its header cannot be read") from error
    return header, arrays


def upgrade_formula(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """A formula from a file or a pickle, such that today's code gives it the meaning that it had.

    Its values have been decoded, but not checked. A file has lists where a pickle has sets and
    tuples.
    """
    if version == VERSION:
        return stored
    # The first release had no effects, summaries or digests.
    stored = {"absorbed": {}, "summaries": {}, "digests": {}} | stored
    # Operators were NumPy's, exp10 was formulaic's, and a penalised category had a reference.
    products = read_from_names(stored["names"]["rhs"], stored["sides"]["rhs"])
    stored |= {"arithmetic": False, "all_levels": False, "slopes": {}, "timing": {}}
    # A stated reference had a term wherever the other terms left room for one.
    stored |= {"stated": {}, "references": {}}
    return stored | {"cells": {}, "spelt": set(), "products": products}


# Pickles of the first release


class _StandIn:
    """Holds the attributes of a private class. So does today's class, if it has the old name."""


class _Moments(NamedTuple):
    schema: Any
    state: Any


def _pick(old: Any, names: str) -> dict[str, Any]:
    return {name: vars(old)[name] for name in names.split()}


def _format_1(kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    write_container(file := io.BytesIO(), {"kind": kind, **header}, arrays, version=1)
    return file.getvalue()


def _columns(schema: Any) -> dict[str, Any]:
    return _pick(schema, "n_features n_targets single_target feature_names target_names")


def _line(line: Any) -> dict[str, Any]:
    return _pick(line, "coef intercept centre level")


def _totals(old: Any) -> dict[str, Any]:
    weights = {name: float(vars(old)[name]) for name in ("weight", "log_weight")}
    return _pick(old, "n_rows n_dropped mean squares") | weights


def _packed_fit(record: Any) -> bytes:
    options, solution = record.options, vars(record.solution)
    header = _columns(record.schema) | _pick(options, "weight_kind alpha solver refine missing cov")
    header |= {"has_intercept": options.intercept, "solver_used": solution["solver"]}
    arrays = _totals(record) | _pick(record, "passes n_clusters robust_cov")
    arrays |= _line(solution["line"]) | _pick(record.solution, "rss gram rank dependent")
    if (factor := solution["factor"]) is not None:
        arrays |= _pick(factor, "scale kept lower inverse_norm dropped expansion")
        arrays["inverse_norm"] = float(arrays["inverse_norm"])
        shape = len(arrays["dropped"]), len(arrays["kept"])
        arrays["expansion"] = arrays["expansion"].reshape(shape)
    return _format_1("fit", header, arrays)


def packed(moments: bytes | _Moments | None) -> bytes:
    """What a pickle of Moments holds, as bytes."""
    if isinstance(moments, bytes):
        return moments
    if moments is None:
        return _format_1("moments", {}, {})
    arrays = _totals(moments.state) | _pick(moments.state, "mean_error cross varies merges")
    return _format_1("moments", _columns(moments.schema), arrays)


def upgrade_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    """With its private attributes as bytes."""
    line, schema, state = map(attributes.get, ("_line", "_schema", "_state"))
    if line is None or isinstance(line, bytes):
        return attributes
    private = {"_line": _format_1("line", {}, _line(line))}
    if schema is not None:
        private["_schema"] = _format_1("columns", _columns(schema), {})
    if state is not None:
        private["_state"] = packed(_Moments(schema, state))
    return attributes | private


def _learnt(old: dict[str, Any]) -> dict[str, Any]:
    """Take what a formula has learnt out of formulaic's ModelSpecs, which held it then."""
    from gramfit.design.syntax import code_of  # needs the `formula` extra

    new: dict[str, Any] = {"sides": {}, "names": {}, "levels": {}, "transforms": {}}
    for side, spec in old["sides"].items():
        terms = [[(f.expr, f.eval_method.value) for f in term.factors] for term in spec.formula]
        new["sides"][side], new["names"][side] = terms, list(spec.column_names)
        if [("1", "literal")] in terms:
            new["names"][side].remove("Intercept")
        for name, (_, state) in spec.encoder_state.items():
            if "categories" in state:
                new["levels"][name] = state["categories"]
        codes = [code_of(factor) for term in terms for factor in term if factor[1] == "python"]
        for call in (ast.unparse(node) for code in codes for node in ast.walk(code)):
            # Its keys had an underscore for each mark in a quoted name.
            key = re.sub("`(.*?)`", lambda name: re.sub(r"\W|^(?=\d)", "_", name[1]), call)
            if key in spec.transform_state:
                new["transforms"][call] = spec.transform_state[key]
    return old | new


def _restored(*packed: Any) -> Any:
    return _today("restore", ".storage.pickles")(*packed)


def _fit(old: dict[str, Any]) -> dict[str, Any]:
    formula = None
    if "_design" in old:
        formula = _learnt(vars(old["_design"])) | {"weight_column": old["_weight_column"]}
    return dict(vars(_restored(_packed_fit(old["_record"]), formula)))


def _descent(old: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: old[name] for name in ("epochs", "converged", "diverged")}
    arrays |= {"lr": float(old["lr"]), "losses": old["_losses"], **_line(old["_line"])}
    return dict(vars(_restored(_format_1("descent", _columns(old["_schema"]), arrays))))


def _fits(old: dict[str, Any]) -> dict[str, Any]:
    """The second release pickled these as plain values. Its windows kept no record of groups."""
    names = "n_features", "n_targets", "single_target", "feature_names", "target_names"
    options, rest = old["options"], old["rest"]
    header = dict(zip(names, old["columns"], strict=True)) | {"group_names": list(rest["labels"])}
    header |= {"has_intercept": options["intercept"], "alpha": options["alpha"]}
    header |= {"missing": options["missing"], "weight_kind": "precision", "cov": "classical"}
    header |= {"solver": "auto", "refine": "auto"}
    arrays = {name: values.reshape(len(values), -1) * 1.0 for name, values in old["fields"].items()}
    if not rest["labels"]:
        arrays["unordered"] = np.empty(0, np.bool_)
    # Times were kept in UTC, and a blank zone says that theirs is not known.
    labels = [
        (values, "" if values.dtype.kind == "M" else None) for values in rest["labels"].values()
    ]
    objects = rest | {"labels": labels}
    return dict(vars(_restored(_format_1("fits", header, arrays), None, objects)))


class _Summary(str):
    def __setstate__(self, old: dict[str, Any]) -> None:
        made = _restored(_format_1("summary", {"text": self, "html": old["_html"]}, {}))
        # The unpickler has already handed out this object, so it must change in place.
        self.__class__ = type(made)
        vars(self).update(vars(made))


# For each public class, what turns the attributes in a pickle of any release into today's.
_ATTRIBUTES: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "Fit": _fit,
    "Fits": _fits,
    "Descent": _descent,
    "Diagnostics": lambda old: {"breusch_godfrey_pvalue": math.nan} | old,
    "Quadratic": lambda old: {name: old[name] for name in old if name != "_factor"},
}


# The private names in pickles of both releases

# For each module of then, its names, each with a stand-in or with where it is today. A place is a
# module below gramfit, or "" for gramfit itself, then a colon and the new name if it has one.
# When you move or rename one of these, change only its place.
_OLD_NAMES: dict[str, dict[str, str | type]] = {
    "_errors": {
        **dict.fromkeys(["AccuracyWarning", "ConvergenceWarning", "DivergenceError"], ""),
        **dict.fromkeys(["FallbackWarning", "RankWarning"], ""),
        **dict.fromkeys(["InputError", "InputTypeError", "Message", "Name", "Option"], "._errors"),
    },
    "_limits": {"TooLargeError": "._limits"},
    "backends.settings": {"config_context": "", "info": ""},
    "data.source": {"Schema": _StandIn},
    "model.descent": {"Descent": "", "descend": "", "sweep": ""},
    "model.design": {"Design": _StandIn},
    "model.diagnostics": {"Diagnostics": "", "diagnose": ""},
    "model.files": {"fit_file": ""},
    "model.fit": {"Fit": ""},
    "model.fitting": {"fit": ""},
    "model.formula": {"FormulaFit": ":Fit", "fit_formula": ""},
    "model.loading": {"load": ""},
    "model.loss": dict.fromkeys(["gradient", "log_likelihood", "mse", "quadratic_loss"], ""),
    "model.moments": {"Moments": ""},
    "model.page": {"Summary": _Summary},
    "model.quadratic": {"Quadratic": ""},
    "model.record": {"Record": _StandIn},
    "model.ridge_path": {"RidgePath": "", "ridge_cv": ""},
    "model.saving": {"Summary": _Moments},
    "model.streaming": {"fit_batches": ""},
    "plot._descent": dict.fromkeys(["convergence", "learning_rates", "surface"], ".plot"),
    "plot._fits": {"fit": ".plot", "residuals": ".plot"},
    "plot._paths": {"path": ".plot"},
    "results.wald": {"WaldTest": ".results.wald"},
    "sklearn._descent": {
        "ConvergenceWarning": ".sklearn._descent",
        "GradientDescentRegressor": ".sklearn",
    },
    "sklearn._exact": {"LinearRegression": ".sklearn", "Ridge": ".sklearn"},
    "sklearn._search": {"RidgeCV": ".sklearn"},
    "solve.factor": {"Factor": _StandIn},
    "solve.gram": {"gram": ""},
    "solve.limits": {"TooLargeError": "._limits"},
    "solve.options": {"Options": _StandIn},
    "solve.solution": {"Line": _StandIn, "Solution": _StandIn},
    "solve.state": {"State": _StandIn},
}


def _today(name: str, place: str = "") -> Any:
    return pkgutil.resolve_name(f"gramfit{place}" if ":" in place else f"gramfit{place}:{name}")


def _add_old_names(module: ModuleType) -> None:
    for name, place in _OLD_NAMES.get(module.__name__.removeprefix("gramfit."), {}).items():
        if not hasattr(module, name):
            setattr(module, name, _today(name, place) if isinstance(place, str) else place)


class _OldModules:
    """The last finder that Python asks, so it hears only of modules that no longer exist."""

    @classmethod
    def find_spec(cls, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith("gramfit.") and any(
            f"gramfit.{old}.".startswith(f"{name}.") for old in _OLD_NAMES
        ):
            return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    exec_module = staticmethod(_add_old_names)


def _set_state(self: object, convert: Callable[..., Any], old: dict[str, Any]) -> None:
    vars(self).update(convert(old))


def answer_old_names() -> None:
    """Give the modules loaded so far any names that they have lost. Others load on first use."""
    if _OldModules not in sys.meta_path:
        sys.meta_path.append(_OldModules)
        for name, convert in _ATTRIBUTES.items():
            _today(name).__setstate__ = partialmethod(_set_state, convert)
    for old in _OLD_NAMES:
        if module := sys.modules.get(f"gramfit.{old}"):
            _add_old_names(module)
