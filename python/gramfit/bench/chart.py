"""A chart of how much longer each peer takes than gramfit."""

from pathlib import Path

import numpy as np

from gramfit._atomic import atomic_write
from gramfit._errors import missing_extra
from gramfit.bench.timing import rounded

try:
    from matplotlib.figure import Figure
except ImportError as error:
    raise missing_extra("plot", "A chart") from error


def draw_speed_ups(ratios: dict[str, dict[str, float]], title: str, path: Path) -> None:
    """`ratios` has, for each workload, each peer's time over gramfit's."""
    labels = ["" if i else label for label, peers in ratios.items() for i in range(len(peers))]
    bars = [bar for peers in ratios.values() for bar in peers.items()]
    values = np.array([ratio for _, ratio in bars])
    figure = Figure(figsize=(9, 1.2 + 0.25 * len(bars)), layout="constrained")
    figure.suptitle(title, fontsize="medium", wrap=True)
    axes = figure.add_subplot(xscale="log", xlabel="peer's time / gramfit's time")
    colours = ["tab:red" if ratio < 1 else "tab:blue" for ratio in values]
    axes.barh(range(len(bars)), values - 1, left=1, color=colours)
    for place, (peer, ratio) in enumerate(bars):
        axes.text(1.05 * max(ratio, 1), place, f"{rounded(ratio)}× {peer}", va="center", size=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(bars)), labels, size=9)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(which="minor", labelbottom=False)
    # The right end leaves room for the text.
    axes.set_xlim(0.9 * values.min(initial=1), values.max(initial=2) ** 1.5)
    axes.set_ylim(len(bars), -1)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png")
