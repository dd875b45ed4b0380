"""Axes and their labels."""

from typing import Any, TypeAlias

# Flat or three-dimensional, and matplotlib has no types for the latter.
Axes: TypeAlias = Any

MODEL_COLOUR = "tab:red"
_LONGEST_LABEL = 60


def axes_or_new(
    ax: Axes, *, allow_3d: bool = False, size: tuple[float, float] | None = None
) -> Axes:
    """`allow_3d` says whether this picture can be drawn in three dimensions."""
    if ax is not None:
        if is_3d(ax) and not allow_3d:
            raise ValueError("This picture has no third dimension. Pass flat axes.")
        return ax
    # Only here, so that a caller with a Figure of its own starts no window system.
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=size, layout="constrained")
    return figure.add_subplot(projection="3d" if allow_3d else None)


def is_3d(ax: Axes) -> bool:
    return bool(ax.name == "3d")


def shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def label_axes(ax: Axes, *labels: str) -> None:
    """Label x, y and z. A name such as "cost $a_$" is shown as it is, not read as mathematics."""
    for axis, label in zip("xyz", labels, strict=False):
        getattr(ax, f"set_{axis}label")(shortened(label), parse_math=False, usetex=False)
    if is_3d(ax):
        # Layout engines leave no room for the label of z.
        ax.set_box_aspect(None, zoom=0.88)


def plain_legend(ax: Axes, lines: list[Any], *, beside: bool = False) -> None:
    """Labels are set afterwards, since matplotlib would parse them, and hide any like "_a"."""
    if lines:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {"loc": "best"}
        legend = ax.legend(lines, [""] * len(lines), fontsize="small", **place)
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=shortened(line.get_label()), parse_math=False, usetex=False)
