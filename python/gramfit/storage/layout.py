"""Every stored field, declared once. docs/format.md says what each means.

On the left is an attribute of today's class, which may be renamed. On the right is the format,
which changes only with a step in `migration`. A new field needs a default or such a step.
"""

import math
from types import NoneType
from typing import Any

from gramfit.storage.container import FLAG, INT
from gramfit.storage.fields import Key, Layout, Values

KIND = Key("kind", (str,))

SCHEMA: Layout = {
    "n_features": Key("n_features", (int,)),
    "n_targets": Key("n_targets", (int,)),
    "single_target": Key("single_target", (bool,)),
    "feature_names": Key("feature_names", (tuple, NoneType), None),
    "target_names": Key("target_names", (tuple, NoneType), None),
}
LABEL_SETS = Key("label_sets", (list,), [])
WEIGHT_COLUMN = Key("weight_column", (str, NoneType), None)
UNITS = Key("units", (dict, NoneType), None)

_TOTALS: Layout = {
    "n_rows": Values("n_rows", dtype=INT),
    "n_dropped": Values("n_dropped", dtype=INT),
    "gaps": Values("gaps", "columns+2", INT, None),
    "weight": Values("weight"),
    "log_weight": Values("log_weight"),
    "mean": Values("mean", "d+k"),
    "squares": Values("squares", "d+k"),
}
MOMENTS: Layout = {
    **_TOTALS,
    "mean_error": Values("mean_error", "d+k"),
    "cross": Values("cross", "d+k d"),
    "varies": Values("varies", "d+k", FLAG),
    "merges": Values("merges", dtype=INT),
}
ROUNDOFF = Values("roundoff", "d", default=None, signed=False)

OPTIONS: Layout = {
    "intercept": Key("has_intercept", (bool,)),
    "weight_kind": Key("weight_kind", (str,)),
    "alpha": Key("alpha", (float, int)),
    "solver": Key("solver", (str,)),
    "refine": Key("refine", (bool, str)),
    "missing": Key("missing", (str,)),
    "cov": Key("cov", (str, NoneType)),
    "lags": Key("lags", (int, NoneType), None),
    "l1": Values("l1", default=0.0),
    "standardize": Values("standardize", dtype=FLAG, default=False),
}
LOW, HIGH = Values("low", "d"), Values("high", "d")

PREDICTOR: Layout = {
    "coef": Values("coef", "k d"),
    "intercept": Values("intercept", "k"),
    "centre": Values("centre", "d"),
    "level": Values("level", "k"),
}
FACTOR: Layout = {
    "scale": Values("scale", "d"),
    "kept": Values("kept", "r", INT),
    "lower": Values("lower", "r r"),
    "inverse_norm": Values("inverse_norm"),
    "dropped": Values("dropped", "m", INT),
    "expansion": Values("expansion", "m r"),
    "slack": Values("slack", "m", default=None, signed=False),
}
SOLUTION: Layout = {
    "solver": Key("solver_used", (str,)),
    "rss": Values("rss", "k", signed=False),
    "gram": Values("gram", "d d", default=None),
    "rank": Values("rank", dtype=INT, default=None),
    "dependent": Values("dependent", "d", FLAG, None),
    "error": Values("error", default=math.nan, signed=False),
    "factor_error": Values("factor_error", default=0.0),
}
RESULTS: Layout = {
    **_TOTALS,
    "mean_error": Values("mean_error", "d+k", default=None),
    "passes": Values("passes", dtype=INT),
    "n_clusters": Values("n_clusters", dtype=INT),
    "n_periods": Values("n_periods", dtype=INT, default=0),
    "two_way": Values("two_way", "2", INT, (), convert=lambda counts: tuple(counts.tolist())),
    "clipped": Values("clipped", dtype=FLAG, default=False),
    "robust_cov": Values("robust_cov", "k t t", default=None),
    "robust_root": Values("robust_root", "k s s", default=None),
    "robust_error": Values("robust_error", "k 2", default=None),
    "leverage_error": Values("leverage_error", default=0.0),
    "one_way_cov": Values("one_way_cov", "k 2 s s", default=None),
    "lone_rows": Values("lone_rows", "lone s", default=None),
    "centred_total": Values("centred_total", "k", default=None),
    "lacking": Values("lacking", "1+d", default=None),
    "hidden": Values("hidden", "t", FLAG, None),
}
INSTRUMENTED: Layout = {
    "instruments": Key("instruments", (tuple,)),
    "explained": Values("explained", "k"),
    "control_gain": Values("control_gain", "k"),
    "control_rss": Values("control_rss", "k"),
    "n_controls": Values("n_controls", dtype=INT),
    "overlap": Values("overlap", "k"),
}
# The header of another fit. The names of its arrays start with this name and a dot.
FIRST_STAGE = Key("first_stage", (dict,))

ABSORBED: Layout = {
    "values": Values("effects", "L k"),
    "null": Values("effects_null", "L p"),
    "null_slopes": Values("effects_null_slopes", "p d"),
    "rank": Values("effects_rank", dtype=INT),
    "cluster_rank": Values("effects_cluster_rank", dtype=INT),
    "n_singletons": Values("n_singletons", dtype=INT),
    "total": Values("total_squares", "k", signed=False),
    "shifts": Values("effects_shifts", "slope_levels", default=None),
}
ABSORBED_LEVELS = Key("absorb_levels", (list,))

# The keys of the header's `formula`, and of a formula's pickle, each with its name and its type.
FORMULA: dict[str, tuple[str, Any]] = {
    "formula": ("formula", str),
    "sides": ("sides", dict[str, list[list[tuple[str, str]]]]),
    "reads": ("reads", dict[str, list[str]]),
    "numbers": ("numbers", frozenset[str]),
    "variables": ("variables", dict[str, Any]),
    "modules": ("modules", dict[str, str]),
    "weight_column": ("weight_column", str | None),
    "absorbed": ("absorbed", dict[str, list[str]]),
    "slopes": ("slopes", dict[str, list[str]]),
    "timing": ("timing", dict[str, list[str]]),
    "all_levels": ("all_levels", bool),
    "arithmetic": ("arithmetic", bool),
    "spelt": ("spelt", set[str]),
    "cells": ("cells", dict[str, list[int]]),
    "products": ("products", dict[str, list[int]]),
    "stated": ("stated", dict[str, list[int]]),
    "references": ("references", dict[str, dict[str, list[int]]]),
    "texts": ("texts", set[str]),
    "transforms": ("transforms", dict[str, dict[str, Any]]),
    "summaries": ("summaries", dict[str, Any]),
    "levels": ("levels", dict[str, list[Any]]),
    "digests": ("digests", dict[str, str]),
    "names": ("names", dict[str, list[str]]),
}

# Many fits. The keys are those of `Fits._fields`.
FITS_OF_GROUPS: Layout = {
    name: Values(name, f"fits {axis}", default=None)
    for axis, names in {
        "1": ("weight", "log_weight", "n_dropped", "inverse_norm"),
        "k": ("rss",),
        "kt": ("stderr",),
        "d+k": ("mean", "mean_error", "squares"),
        "triangle": ("triangle",),
    }.items()
    for name in names
}
FITS: Layout = {
    "n_rows": Values("n_rows", "fits 1"),
    "rank": Values("rank", "fits 1"),
    "error": Values("error", "fits 1", signed=False),
    "r2": Values("r2", "fits k"),
    "params": Values("params", "fits kt"),
    **FITS_OF_GROUPS,
    "lacking": Values("lacking", "fits 1+d", default=None),
    "hidden": Values("hidden", "fits t", FLAG, None),
    # Only windows have these, so only pickles hold them.
    "remainder": Values("remainder", "fits k", default=None),
    "series": Values("series", "fits", default=None, convert=lambda codes: codes.astype(int)),
    "tied": Values("tied", "places", FLAG, None),
    "unordered": Values("unordered", "0", FLAG, None),
}
GROUP_NAMES, GROUPS = Key("group_names", (tuple,)), Key("groups", (dict,), None)
ALONE = Key("alone", (dict,), {})

# Only pickles hold the fields below.

DESCENT: Layout = {
    "lr": Values("lr"),
    "epochs": Values("epochs", dtype=INT),
    "converged": Values("converged", dtype=FLAG),
    "diverged": Values("diverged", dtype=FLAG),
    "_losses": Values("losses", "k epochs"),
}
SUMMARY_TEXT, SUMMARY_HTML = Key("text", (str,)), Key("html", (str,))
