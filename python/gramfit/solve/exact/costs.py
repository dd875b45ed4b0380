"""Whether the solvers that a plan may try first are likely to beat a float64 Gram matrix."""

from gramfit._tables import row_size, shape_of
from gramfit._types import Indicators, Mixed, Sparse
from gramfit.backends.settings import current_backend
from gramfit.sources.source import Source
from gramfit.sources.transposed import thin_part

# Rough nanoseconds on one core.
_MULTIPLY_ADD = 1 / 15
_CELL = 10  # to make, centre and scale one of a square matrix
_LISTED_ENTRY, _PAIR = 25, 2  # of a sparse row's outer product
_TURNED_ENTRY = 100  # to copy it for the n by n form, and for that form's passes
_SHARED = 0.1  # a guess at the share of their columns that two sparse rows have in common
_STEP, _STEP_ENTRY, _STEP_COLUMN = 50_000, 2, 15
_WRITTEN_CELL = 4
# Well-conditioned columns need about half as many, and the checks cost the other half.
_LEAST_STEPS = 25
# For a first step in float32, a gradient pass must cost less than half of the product, and the
# factors little beside it.
LEAST_SINGLE_COLUMNS = 96
_COLUMNS_PER_TARGET = 32
_LEAST_ROWS_PER_COLUMN = 4


def single_passes(source: Source) -> int:
    """How many gradient passes cost less than a product in float32 saves."""
    n, d, k = source.n_rows or 0, source.schema.n_features, source.schema.n_targets
    least = LEAST_SINGLE_COLUMNS * current_backend().pass_cost
    passes = d // max(least, _COLUMNS_PER_TARGET * k)
    return passes if passes and n >= _LEAST_ROWS_PER_COLUMN * d and not source.is_mixed() else 0


def _mixed(source: Source) -> Mixed | None:
    block = source.whole() if source.is_mixed() else None
    return block.x if block is not None and isinstance(block.x, Mixed) else None


def _steps(x: Mixed, vector_size: int) -> int:
    n, d = shape_of(x)
    sparse = sum(row_size(part) for part in x.parts if isinstance(part, Sparse | Indicators))
    dense, side = row_size(x) - sparse, min(n, d)
    if d > n and thin_part(x):
        products = n * sparse * (_TURNED_ENTRY + n * _SHARED * _PAIR / 2)
    elif d > n:  # the n by n form writes the columns out
        products = d * n * (n / 2 * _MULTIPLY_ADD + _WRITTEN_CELL)
    else:
        each = _LISTED_ENTRY + (sparse * _PAIR + dense) / 2
        products = n * (sparse * each + dense**2 / 2 * _MULTIPLY_ADD)
    direct = products + side**2 * (_CELL + side / 6 * _MULTIPLY_ADD)
    vectors = vector_size * _STEP_COLUMN
    steps = int(direct / 2 / (_STEP + n * (sparse * _STEP_ENTRY + dense) + vectors))
    return steps if steps >= _LEAST_STEPS else 0


def affordable_steps(source: Source) -> int:
    """The steps of conjugate gradients that cost half of a direct solution, or 0 if too few."""
    return _steps(x, source.schema.n_features) if (x := _mixed(source)) else 0


def steps_on_rows(source: Source, alpha: float) -> int:
    """The same for the n by n form of wide data, or 0 unless that repays turning X.

    It spares the steps their vectors of d, and with no penalty the search for a null space.
    """
    if (x := _mixed(source)) is None or not thin_part(x):
        return 0
    n, d = shape_of(x)
    repays = not alpha or n * row_size(x) * _TURNED_ENTRY <= _LEAST_STEPS * d * _STEP_COLUMN
    return _steps(x, n) if repays else 0
