"""Imports point one way, and the heavy ones wait until they are needed."""

import ast
from pathlib import Path

import gramfit
from support.interpreter import run_python

PACKAGE = Path(gramfit.__file__).parent
LAYERS = [
    "backends",
    "columns",
    "sources",
    "design",
    "moments",
    "solve",
    "effects",
    "many",
    "inference",
    "results",
    "storage",
    "api",
]


def level_of(name):
    """Private helpers lie below every layer. The fronts and the package itself lie above."""
    if name in LAYERS:
        return LAYERS.index(name)
    return -1 if name.startswith("_") and not name.startswith("__") else len(LAYERS)


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_a_higher_layer():
    edges = [
        (path.relative_to(PACKAGE), name)
        for path in PACKAGE.rglob("*.py")
        for name in imported_by(path)
        if name.partition(".")[0] == "gramfit"
    ]
    assert (Path("api/fitting.py"), "gramfit.results.fit.Fit") in edges
    upward = [
        f"{path} imports {name}"
        for path, name in edges
        if level_of(f"{name}.".split(".")[1]) > level_of(path.parts[0])
    ]
    assert upward == []


def test_importing_and_fitting_arrays_load_no_heavy_library():
    code = """
        import sys
        import numpy
        before = set(sys.modules)
        import gramfit
        assert "gramfit.api.descent" not in sys.modules and "descend" in dir(gramfit)
        from gramfit import *
        assert {getattr(gramfit, name).__module__ for name in gramfit._LATER} == {"gramfit"}
        gramfit.fit(numpy.arange(3.0), numpy.array([1.0, 3, 4])).predict(numpy.ones(2))
        new = [name for name in set(sys.modules) - before if hasattr(sys.modules[name], "__file__")]
        loaded = {name.partition(".")[0] for name in new}
        print(*(name for name in loaded - sys.stdlib_module_names if not name.startswith("_")))
    """
    assert set(run_python(code).split()) - {"numpy"} == {"gramfit", "threadpoolctl"}


def test_a_plain_fit_loads_no_rarer_solver_or_slow_module():
    code = """
        import sys
        import numpy, threadpoolctl  # What their oldest versions load is not ours to choose.
        before = set(sys.modules)
        import gramfit
        gramfit.fit(numpy.arange(3.0), numpy.array([1.0, 3, 4])).stderr
        print(*set(sys.modules) - before)
    """
    loaded = set(run_python(code).split())
    assert "gramfit.solve.exact.ladder" in loaded
    solvers = "solve.exact.cg", "solve.exact.wide", "solve.lasso.problem", "effects.fitting"
    assert not loaded & {"html", "shutil", *(f"gramfit.{name}" for name in solvers)}
