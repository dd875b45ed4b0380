"""What is timed beyond the dense fit: the data, our call and the peers' calls.

`gramfit bench` and tests/benchmarks both use these. Each takes a factor on its number of rows.
"""

from collections.abc import Callable
from functools import partial

from gramfit.bench.workloads import categories, lasso, many, panels, tables
from gramfit.bench.workloads.workload import Workload

WORKLOADS: dict[str, list[Callable[[float], Workload]]] = {
    "tables": [partial(tables.workload, model) for model in tables.MODELS.values()],
    "categories": [categories.frame],
    "sparse": [categories.one_hot, categories.coefficients, categories.standard_errors],
    "absorbed": [panels.at_random, panels.on_a_ring],
    "lasso": [lasso.tall_path, lasso.folded_path, lasso.wide_path, lasso.non_negative],
    "groups": [many.groups],
    "windows": [many.windows],
}
