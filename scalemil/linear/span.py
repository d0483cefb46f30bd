"""A few wide rows, as coordinates in the space that they span.

The optimal weights are a combination of the rows. So any matrix whose rows have the same inner products,
such as a Cholesky factor of those products, poses the same problem with far fewer columns.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

_ROUNDING, _HARMLESS = 1e-14, 1e-7


@dataclass(frozen=True)
class Span:
    mean: np.ndarray
    centred: np.ndarray
    coordinates: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, greatest_cost: float) -> "Span | None":
        """None if the rows are so long that rounding in their products would move the optimum."""
        mean = values.mean(axis=0, dtype=np.float64)
        centred = values - mean
        products = centred @ centred.T
        jitter = _ROUNDING * (products.trace() or 1)
        if jitter * greatest_cost > _HARMLESS:
            return None
        products.flat[:: len(values) + 1] += jitter
        return cls(mean, centred, np.linalg.cholesky(products))

    def restore(self, point: np.ndarray) -> np.ndarray:
        """From rows ``[w, b]`` on the coordinates to those on the original columns."""
        weights = solve_triangular(self.coordinates, point[:, :-1].T, lower=True, trans="T").T @ self.centred
        return np.column_stack([weights, point[:, -1] - weights @ self.mean])
