"""Any number of points on flat axes: as dots while they can be told apart, then as a density."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm

from gramfit._tables import spans
from gramfit._types import Floats, Ints
from gramfit.plot._axes import Axes

MOST_DOTS = 5000
_CELLS = (160, 120)
_ROWS_AT_ONCE = 1 << 18
_QUANTILE_ROWS = 50_000
# The view ends this many times the width of the middle 99% beyond it. Normal tails stay inside.
_FENCE = 2


def sample_rows(count: int, most: int) -> Ints:
    """The same rows on every call."""
    if count <= most:
        return np.arange(count, dtype=np.int64)
    return np.random.default_rng(0).choice(count, most, replace=False)


def edges_of(values: Floats, cells: int) -> Floats:
    """Even cells over the values, but for wild ones that would squeeze the rest into a line."""
    low, high = values.min(), values.max()
    if len(values) > MOST_DOTS:
        near, far = np.quantile(values[sample_rows(len(values), _QUANTILE_ROWS)], [0.005, 0.995])
        if margin := _FENCE * (far - near):
            inside = (values >= near - margin) & (values <= far + margin)
            low = values.min(where=inside, initial=near)
            high = values.max(where=inside, initial=far)
    pad = max((high - low) * 0.01, abs(high) * 1e-12) or 0.5
    return np.linspace(low - pad, high + pad, cells + 1)


def cell_of(values: Floats, edges: Floats) -> Ints:
    """Counted from 1. The values below and above all the cells get 0 and len(edges)."""
    with np.errstate(over="ignore"):
        place = (values - edges[0]) / ((edges[-1] - edges[0]) / (len(edges) - 1))
    return np.asarray(np.clip(place + 1, 0, len(edges)), dtype=np.int64)


def draw_cloud(ax: Axes, x: Floats, y: Floats) -> tuple[float, float]:
    """Returns the range of x that is shown."""
    if len(x) <= MOST_DOTS:
        few = len(x) <= 500
        ax.scatter(x, y, s=16 if few else 6, alpha=0.7 if few else 0.4, linewidths=0)
        return x.min(), x.max()
    across, up = edges_of(x, _CELLS[0]), edges_of(y, _CELLS[1])
    counts = np.zeros((len(up) + 1, len(across) + 1), dtype=np.int64)
    for rows in spans(len(x), _ROWS_AT_ONCE):
        cells = cell_of(y[rows], up) * counts.shape[1] + cell_of(x[rows], across)
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    shown = counts[1:-1, 1:-1]
    # The palest blue is left out, so that a lone row shows against the page.
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 128)))
    norm = LogNorm(1, max(shown.max(), 10))
    mesh = ax.pcolormesh(
        across, up, np.ma.masked_equal(shown, 0), cmap=blues, norm=norm, rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label="rows in a cell")
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    if hidden := len(x) - shown.sum():
        ax.set_title(f"{hidden:,} far-off row(s) not shown", loc="right", fontsize="small")
    return across[0], across[-1]
