"""The generated problems that are timed."""

from typing import NamedTuple

import numpy as np

from gramfit._types import Array


class Shape(NamedTuple):
    n: int
    d: int
    dtype: str = "float64"
    condition: float = 1

    def scaled(self, factor: float) -> "Shape":
        """With that many times the rows, but never fewer than twice the columns."""
        return self._replace(n=max(round(self.n * factor), 2 * self.d))

    def __str__(self) -> str:
        rows = str(self.n)
        for unit, letter in ((10**3, "k"), (10**6, "M")):
            if self.n % unit == 0:
                rows = f"{self.n // unit}{letter}"
        name = f"{rows} × {self.d}" + ("" if self.dtype == "float64" else f" {self.dtype}")
        return name if self.condition == 1 else f"{name} correlated"


SHAPES = (
    Shape(5_000_000, 8),
    Shape(2_000_000, 32),
    Shape(500_000, 128),
    Shape(100_000, 512),
    Shape(20_000, 2048),
    Shape(2_000_000, 32, "float32"),
    Shape(500_000, 128, "float32"),
)


def generate(shape: Shape) -> tuple[Array, Array]:
    """Normal features and coefficients, and noise of 1.

    Correlated features have means, and singular values that fall geometrically to 1 / condition.
    """
    rng = np.random.default_rng(0)
    dtype = np.float32 if shape.dtype == "float32" else np.float64
    X = rng.standard_normal((shape.n, shape.d), dtype=dtype)
    if shape.condition > 1:
        turn = np.linalg.qr(rng.standard_normal((shape.d, shape.d)))[0]
        X = X @ (np.geomspace(1, 1 / shape.condition, shape.d)[:, None] * turn).astype(dtype)
        X += rng.standard_normal(shape.d, dtype=dtype)
    noise = rng.standard_normal(shape.n, dtype=dtype)
    return X, X @ rng.standard_normal(shape.d, dtype=dtype) + noise
