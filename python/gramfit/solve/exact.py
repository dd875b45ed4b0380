"""The choice of exact solver for a Source."""

from gramfit.backends.settings import note_size
from gramfit.data.source import Schema, Source
from gramfit.solve.ladder import climb
from gramfit.solve.limits import check_memory, check_state
from gramfit.solve.measure import measure
from gramfit.solve.options import Options
from gramfit.solve.solution import Solution
from gramfit.solve.state import State, merge

WAY_OUT = 'Use gramfit.fit with solver="cg", or gramfit.descend: neither needs such a matrix.'


def solve_state(state: State, schema: Schema, source: Source | None, options: Options) -> Solution:
    """Solve from moments that are already known. `source` holds their rows, if they are at hand."""
    if options.solver == "cg":
        raise ValueError('solver="cg" reads the rows many times, and only moments are at hand.')
    check_state(state, schema, centred=options.intercept)
    note_size(state.n_rows * schema.n_features)
    return climb(state, schema, source, options)


def solve_source(source: Source, options: Options) -> tuple[State, Solution]:
    check_memory(source.schema.n_features, WAY_OUT)
    state = source.run(measure, merge)
    return state, solve_state(state, source.schema, source, options)
