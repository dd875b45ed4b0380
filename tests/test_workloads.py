"""Every workload runs at its least size. tests/benchmarks compares the answers with the peers'."""

import pytest

from gramfit.bench.problems import SHAPES
from gramfit.bench.workloads import WORKLOADS, categories, lasso, many, panels, tables


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_run_without_any_peer(name, monkeypatch):
    pandas = pytest.importorskip("pandas")
    for module in (categories, lasso, many, panels, tables):
        monkeypatch.setattr(module, "installed", {"pandas": pandas}.get)
    for make in WORKLOADS[name]:
        work = make(0.01)
        assert work.ours() is not None


def test_scaled_shapes_stay_tall():
    assert [shape.scaled(1) for shape in SHAPES] == list(SHAPES)
    assert [shape.scaled(0.01).n for shape in SHAPES[3:5]] == [1024, 4096]
