"""The shortcuts that the core takes on long or sorted panels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit.backends.reference.effects import ReferenceEffects
from gramfit.backends.settings import current_backend


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize("pieces", [1, 2, 30])
@pytest.mark.parametrize("bridged", [False, True])
def test_components_that_only_the_last_cell_joins(backend, rng, order, pieces, bridged):
    unit = rng.permutation(np.arange(50_000) % 6000)
    year = unit % pieces + pieces * rng.integers(3, size=len(unit))
    year[-1] = (year[-1] + bridged) % (3 * pieces)
    codes, sizes = (unit.astype(np.int32), year.astype(np.int32))[order], [6000, 3 * pieces][order]
    roots = current_backend().components(codes, sizes)
    assert_array_equal(roots, ReferenceEffects().components(codes, sizes))
    assert len(set(roots.tolist())) == max(pieces - bridged, 1)


@pytest.mark.parametrize("d", [1, 3, 4, 7, 9])
@pytest.mark.parametrize("step", [1, 2])
def test_sorted_rows_give_the_fit_of_shuffled_ones(backend, rng, d, step):
    unit, year = np.divmod(np.flatnonzero(rng.random(3001) < 0.9), 10)
    X, y = rng.normal(size=(len(unit), d)) + year[:, None], rng.normal(size=len(unit)) + unit
    labels = np.column_stack([unit * step, year])
    a, b = (
        gramfit.fit(X[rows], y[rows], absorb=labels[rows], cov="cluster", clusters=labels[rows, 0])
        for rows in (slice(None), rng.permutation(len(y)))
    )
    assert a.n_clusters == b.n_clusters == (300,)
    assert_allclose([a.coef, a.stderr], [b.coef, b.stderr], rtol=1e-10)
