"""L-BFGS on an objective that is summed over bags."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def descend(objective: Objective, start: np.ndarray, steps: int, tol: float) -> tuple[np.ndarray, float]:
    """The best point seen, and its value, in about `steps` evaluations or until a step gains under `tol`."""
    best, least = start, np.inf

    def watched(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, least
        value, gradient = objective(point)
        # At a kink a line search may fail, and the optimiser then forgets the progress that it made.
        if value < least:
            best, least = point.copy(), value
        return value, gradient

    options = {"maxfun": steps, "maxiter": steps, "maxls": 8, "ftol": tol, "gtol": 0}
    minimize(watched, start, jac=True, method="L-BFGS-B", options=options)
    return best, least


def polish(
    objective: Objective, starts: np.ndarray, roots: Sequence[np.ndarray], steps: int, tol: float
) -> np.ndarray:
    """`descend` for dear evaluations of a sum with a term for each row of `starts`. It begins with Newton.

    A term's Hessian is about ``root.T @ root``, for an upper triangular root; a vector stands for a diagonal.
    """

    def divide(rows: np.ndarray, trans: str) -> np.ndarray:
        return np.array(
            [
                row / root if root.ndim == 1 else solve_triangular(root, row, trans, check_finite=False)
                for row, root in zip(rows.reshape(starts.shape), roots, strict=True)
            ]
        )

    first = objective(starts)
    # The optimiser's first step has length one.
    length = float(np.linalg.norm(divide(first[1], "T")))

    def rescaled(move: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(starts + length * divide(move, "N")) if move.any() else first
        return value, length * divide(gradient, "T").ravel()

    return starts + length * divide(descend(rescaled, np.zeros(starts.size), steps, tol)[0], "N")
