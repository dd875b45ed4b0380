"""The core's routines for many fits: against NumPy's, and on arguments that make no sense."""

import numpy as np
import pytest

from gramfit.backends.many import DETAILS, Lines, Shape, SolveRule, Tiles, result_columns
from gramfit.backends.protocol import Rows
from gramfit.backends.reference import ReferenceBackend
from gramfit.backends.settings import current_backend

RULE = SolveRule(True, DETAILS, 0.0, 1, 1e-29, 1e-29, 1e-24, 1e-13, 1e-90, 1e-20, 1e-3)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"alpha": 2.0}], ids=str)
@pytest.mark.parametrize("parts", [1, 2, 3])
def test_every_field_matches_the_reference(native, rng, parts, options):
    x, shape, rule = rng.integers(0, 99, (400, 4)), Shape(4, 2, parts), RULE._replace(**options)
    codes = rng.integers(-1, 11, 400)
    x[codes == 3, 1] = 7
    if parts > 1:
        x[codes == 5, 2] = x[codes == 5, 0] - x[codes == 5, 1]
    rows, tables = Rows(x, rng.standard_normal((400, 2)), rng.integers(0, 3, 400)), []
    for backend in (current_backend(), ReferenceBackend()):
        order, edges = backend.sort_codes(codes, 12)
        halves = (edges[:-1], (edges[:-1] + edges[1:]) // 2, edges[1:])
        states = [backend.run_moments(rows, order, *halves[i : i + 2], shape) for i in (0, 1)]
        tables.append(backend.solve_moments(backend.merge_moments(*states, shape), rule, shape))
    assert np.isnan(tables[0][11, 3])
    for name, column in result_columns(4, 2, rule.intercept, DETAILS).items():
        ours, theirs = (table[:11, column] for table in tables)
        np.testing.assert_allclose(ours, theirs, 1e-8, 1e-10 * (name != "error"), err_msg=name)


@pytest.mark.parametrize("span", [1, 9, 200, 2**63 - 1])
def test_windows_of_time_match_the_reference(native, rng, span):
    times, edges = np.cumsum(rng.choice([0, 0, 1, 50], 500)) - 999, np.array([0, 0, 7, 300, 500])
    ours = current_backend().time_windows(times, edges, span, 16)
    np.testing.assert_equal(ours, ReferenceBackend().time_windows(times, edges, span, 16))


SHAPE, ROWS = Shape(2, 1, 1), Rows(np.ones((6, 2)), np.ones((6, 1)), None)
STATES = np.zeros((1, SHAPE.state_size))


def runs(backend, order=None, start=0, stop=6, shape=SHAPE):
    return backend.run_moments(ROWS, order, np.array([start]), np.array([stop]), shape)


def windows(backend, ends=(3, 6, 1, 3), window=3, middles=STATES, out=(6, 8)):
    tiles = Tiles(*(np.array([end]) for end in ends), window)
    backend.solve_windows(ROWS, None, tiles, middles, RULE._replace(level=0), SHAPE, np.zeros(out))


@pytest.mark.parametrize(
    "call",
    [
        lambda backend: backend.sort_codes(np.array([0, 2]), 2),
        lambda backend: backend.sort_codes(np.array([-1]), -1),
        lambda backend: runs(backend, stop=7),
        lambda backend: runs(backend, start=-1),
        lambda backend: runs(backend, start=4, stop=3),
        lambda backend: runs(backend, order=np.arange(5)),
        lambda backend: runs(backend, order=np.arange(1, 7)),
        lambda backend: runs(backend, order=np.arange(6) - 2**62),
        lambda backend: runs(backend, shape=Shape(2, 1, 4)),
        lambda backend: backend.merge_moments(STATES, STATES[:0], SHAPE),
        lambda backend: backend.merge_moments(STATES, STATES, Shape(2**40, 1, 1)),
        lambda backend: backend.solve_moments(STATES, RULE, Shape(2, 1, 2)),
        lambda backend: backend.solve_moments(STATES, RULE[:-1], SHAPE),
        lambda backend: windows(backend, ends=(3, 7, 1, 3)),
        lambda backend: windows(backend, ends=(3, 6, 0, 3)),
        lambda backend: windows(backend, window=0),
        lambda backend: windows(backend, window=2**62),
        lambda backend: windows(backend, middles=STATES[:0]),
        lambda backend: windows(backend, out=(5, 8)),
        lambda backend: windows(backend, out=(6, 6)),
        lambda backend: windows(backend, ends=(6, 6, 4, 6)),
        lambda backend: backend.time_windows(np.arange(3), np.array([0, 4]), 1, 1),
        lambda backend: backend.time_windows(np.arange(3), np.array([0, 3]), 0, 1),
        lambda backend: backend.predict_many(ROWS.x, np.arange(6), Lines(np.ones((5, 3)), True), 1),
        lambda backend: backend.predict_many(ROWS.x, np.arange(6), Lines(np.ones((6, 2)), True), 1),
    ],
)
def test_bad_arguments_are_refused(native, call):
    runs(backend := current_backend())
    windows(backend)
    with pytest.raises(ValueError, match=r"must|range|shape|rows"):
        call(backend)
