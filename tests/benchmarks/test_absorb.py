import numpy as np
import pytest

from gramfit.bench.workloads.panels import at_random, on_a_ring

pytest.importorskip("within")
MANUAL, SLOW = pytest.mark.manual, pytest.mark.slow


@pytest.mark.parametrize(
    ("panel", "sets", "times", "goal"),
    [
        pytest.param(at_random, 2, 1, 3, marks=MANUAL),
        pytest.param(on_a_ring, 2, 1, 2, marks=MANUAL),
        (at_random, 3, 1, None),
        (on_a_ring, 3, 1, None),
        pytest.param(at_random, 2, 10, None, marks=SLOW),
        pytest.param(on_a_ring, 2, 10, None, marks=SLOW),
    ],
)
def test_absorb(race, scale, panel, sets, times, goal):
    work = panel(times * scale, sets)
    rounds = 5 if times == 1 else 2
    coef, stderr = race(work.label, work.ours, work.peers, at_least=goal, rounds=rounds)
    their_coef, their_stderr = work.peers["within"]()
    np.testing.assert_allclose(coef, their_coef, rtol=1e-6)
    # The factor for a small sample is the same for every slope.
    ratios = stderr / their_stderr
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)
    assert 1 < ratios[0] < 1.02
