"""Choosing a kernel's width and C by leave-one-out error, which least squares gives in closed form."""

import numpy as np

from scalemil.bags.block import Block
from scalemil.bagspace.set_kernel import mean_square
from scalemil.kernels.set_kernels import least_squares

COSTS = 10 ** np.arange(-1, 4.1, 0.5)
_N_GAMMAS = 5
_PROBES = 128


def gamma_grid(sample: Block) -> np.ndarray:
    """From a kernel that spans the data to one that reaches only a point's closer neighbours."""
    broad = mean_square(sample.values[:: -(-len(sample.values) // 2048)])
    squares = least_squares(
        sample.values, sample.offsets, sample.values[:: -(-len(sample.values) // _PROBES)].copy()
    )
    apart = squares[squares > 1e-6 * broad]
    close = np.quantile(apart, 0.1) if len(apart) else broad
    return np.geomspace(0.5 / broad, max(8 / broad, 3 / close), _N_GAMMAS)


def leave_one_out_errors(
    outputs: np.ndarray, weights: np.ndarray, costs: np.ndarray, hinge: bool, gram: np.ndarray
) -> np.ndarray:
    """For each of `costs`, the error of kernel least squares with a free intercept on the bag left out.

    If `hinge`, a score past its ±1 target is no error.
    """
    roots, shares = np.sqrt(weights)[:, None], weights / weights.sum()
    centred = gram - shares @ gram
    centred -= (centred @ shares)[:, None]
    strengths, axes = np.linalg.eigh(roots * centred * roots.T)
    targets = roots * (outputs - shares @ outputs)
    kept = np.maximum(strengths, 0) / (np.maximum(strengths, 0) + 0.5 / costs[:, None])
    leverages = shares + kept @ np.square(axes).T
    fitted = axes @ (kept[:, :, None] * (axes.T @ targets))
    residuals = (targets - fitted) / np.maximum(1 - leverages, 1e-9)[:, :, None]
    return np.square(np.maximum(residuals * outputs, 0) if hinge else residuals).sum(axis=(1, 2))
