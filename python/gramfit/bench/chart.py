"""A chart of how much longer each peer takes than gramfit."""

from pathlib import Path

import numpy as np

from gramfit._atomic import atomic_write
from gramfit._errors import missing_extra

try:
    from matplotlib.figure import Figure
except ImportError as error:
    raise missing_extra("plot", "A chart") from error


def draw_speed_ups(results: dict[str, dict[str, float]], title: str, path: Path) -> None:
    """`results` has the seconds of gramfit and of each peer, for each shape."""
    peers = [name for name in next(iter(results.values())) if name != "gramfit"]
    figure = Figure(figsize=(8, 1.4 + 0.17 * len(results) * len(peers)), layout="constrained")
    axes = figure.add_subplot(xscale="log", title=title, xlabel="peer's time / gramfit's time")
    for place, peer in enumerate(peers):
        ratios = np.array([times[peer] / times["gramfit"] for times in results.values()])
        height = 0.8 / len(peers)
        centres = np.arange(len(results)) - 0.4 + height * (place + 0.5)
        bars = axes.barh(centres, ratios - 1, height, left=1, label=peer)
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(results)), list(results))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.02)
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=len(peers), frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png")
