"""The table that `Fit.to_frame` gives."""

from collections.abc import Sequence
from typing import Any

from gramfit.inference.fit_results import FitResults
from gramfit.inference.statistics import Inference
from gramfit.results.summary import target_labels, term_columns


def frame_of(
    results: FitResults, stats: Inference | None, terms: Sequence[str], backend: Any
) -> Any:
    # Imported here because it is slow to load.
    import narwhals.stable.v2 as nw

    targets, numbers = target_labels(results.schema), term_columns(results, stats)
    columns: dict[str, Any] = {}
    if not results.schema.single_target:
        columns["target"] = [target for target in targets for _ in terms]
    columns["term"] = list(terms) * len(targets)
    columns |= {name: values.flatten() for name, values in numbers.items()}
    return nw.from_dict(columns, backend=backend).to_native()
