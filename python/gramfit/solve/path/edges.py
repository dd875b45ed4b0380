"""Telling when the best penalty may lie outside the grid."""

import numpy as np

from gramfit._errors import warn
from gramfit._types import Flags, Floats

# Scores are known to this share of themselves.
_RESOLVED = 1e-6
# A smaller share of the score is not worth another search.
_WORTH = 1e-4
# The three penalties at each end of a rising grid, from the outside in.
LARGEST, SMALLEST = [-1, -2, -3], [0, 1, 2]


def improving(alphas: Floats, losses: Floats, end: list[int]) -> Flags:
    """For each column of `losses`, whether it is least at that end, and still falling there."""
    grid, first = np.unique(alphas, return_index=True)
    curves = losses.reshape(len(losses), -1)[first]
    # With two penalties the best is always at an edge, and the user is comparing, not searching.
    if len(grid) < 3:
        return np.zeros(curves.shape[1], np.bool_)
    (edge, inner, next_inner), (low, high) = curves[end], sorted(grid[end[:2]])
    with np.errstate(invalid="ignore"):
        # The loss levels off as alpha or its inverse goes to 0: extend the last step to there.
        # If the steps still grow, that plateau is far away, and there is more to gain.
        left = (inner - edge) * low / (high - low)
        least = np.where(inner - edge >= next_inner - inner, _RESOLVED, _WORTH)
    return np.asarray((edge == curves.min(axis=0)) & (left > least * np.abs(edge)))


def warn_of_edges(
    alphas: Floats, losses: Floats, category: type[Warning], name: str = "alpha"
) -> None:
    """`losses` is (m,), or (m, k) if each target has its own penalty. The lower the better."""
    for word, end, alpha in (
        ("largest", LARGEST, max(alphas)),
        ("smallest", SMALLEST, min(alphas)),
    ):
        if (at_edge := improving(alphas, losses, end)).any():
            whose = f" for {at_edge.sum()} of {len(at_edge)} targets" if len(at_edge) > 1 else ""
            warn(
                f"The best {name}{whose}, {alpha:g}, is the {word} that was tried, and the score "
                f"is still improving there. Extend {name}s past it.",
                category,
            )
