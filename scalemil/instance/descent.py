"""L-BFGS on an objective that is summed over bags."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def descend(objective: Objective, start: np.ndarray, steps: int, tol: float) -> tuple[np.ndarray, float]:
    """The best point seen, and its value, in about `steps` evaluations or until a step gains under `tol`."""
    best: list[Any] = [start, np.inf]

    def watched(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point)
        # At a kink a line search may fail, and the optimiser then forgets the progress that it made.
        if value < best[1]:
            best[:] = point.copy(), value
        return value, gradient

    options = {"maxfun": steps, "maxiter": steps, "maxls": 8, "ftol": tol, "gtol": 0}
    minimize(watched, start, jac=True, method="L-BFGS-B", options=options)
    return best[0], best[1]


def polish(objective: Objective, start: np.ndarray, root: np.ndarray, steps: int, tol: float) -> np.ndarray:
    """`descend` for dear evaluations, beginning with a Newton step.

    The Hessian is about ``root.T @ root``, for an upper triangular `root`; a vector stands for a diagonal.
    """

    def divide(vector: np.ndarray, trans: str) -> np.ndarray:
        return vector / root if root.ndim == 1 else solve_triangular(root, vector, trans=trans)

    first = objective(start)
    # The optimiser's first step has length one.
    length = float(np.linalg.norm(divide(first[1], "T")))

    def rescaled(move: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(start + length * divide(move, "N")) if move.any() else first
        return value, length * divide(gradient, "T")

    return start + length * divide(descend(rescaled, np.zeros(len(start)), steps, tol)[0], "N")
