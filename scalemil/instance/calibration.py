"""Thresholds and log-odds for a detector's bag scores.

The highest of many scores is high by chance, so zero is seldom the right threshold; and a detector flatters
the bags that it learned from. So a sigmoid is fitted to the scores of held-out bags.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from scalemil.instance.pooling import Detector, bag_scores
from scalemil.instance.training import Training
from scalemil.linear.losses import logistic

_LEAST_SLOPE = 0.05


def _ruler(scores: np.ndarray, training: Training) -> tuple[float, float]:
    """The centre between the classes' mean scores, and a unit of spread."""
    means = [
        np.average(scores[side], weights=training.weights[side])
        for side in (training.positive, ~training.positive)
    ]
    centre = float(np.mean(means))
    return centre, float(np.abs(scores - centre).mean()) or 1.0


def cross_fitted(
    training: Training, scores: np.ndarray, learn: Callable[[Training], Detector], n_folds: int
) -> np.ndarray:
    """Each bag's score from a detector that never saw it, on the scale of the final detector's `scores`."""
    centre, unit = _ruler(scores, training)
    folds, held_out = training.folds(n_folds), np.empty(len(scores))
    for fold in range(n_folds):
        left_out = folds == fold
        rest = training.without(left_out)
        theirs = training.gather(bag_scores, learn(rest))
        their_centre, their_unit = _ruler(theirs[~left_out], rest)
        held_out[left_out] = centre + (theirs[left_out] - their_centre) * unit / their_unit
    return held_out


def sigmoid_loss(
    point: np.ndarray, scores: np.ndarray, targets: np.ndarray, shares: np.ndarray
) -> tuple[float, np.ndarray]:
    """Cross-entropy of ``sigmoid(point[0] × scores + point[1])`` against probabilities, and its gradient."""
    logits = point[0] * scores + point[1]
    loss, slope, _ = logistic(logits, np.ones(1))
    slope = shares * (slope + 1 - targets)
    return shares @ (loss + (1 - targets) * logits), np.array([slope @ scores, slope.sum()])


def fit_sigmoid(scores: np.ndarray, training: Training) -> tuple[float, float]:
    """The slope and offset that turn scores into log-odds, by Platt's method. The slope is positive."""
    centre, unit = _ruler(scores, training)
    positive = training.positive
    doubt = 1 / (len(scores) + 2)
    data = (
        (scores - centre) / unit,
        np.where(positive, 1 - doubt, doubt),
        training.weights / training.weights.sum(),
    )
    bounds = [(_LEAST_SLOPE, None), (None, None)]
    slope, offset = minimize(sigmoid_loss, [1.0, 0.0], data, "L-BFGS-B", True, bounds=bounds, tol=1e-10).x
    return slope / unit, offset - slope * centre / unit
