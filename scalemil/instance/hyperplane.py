"""Linear detectors, fitted to any loss on the scores of a block's instances.

The objective is ``penalty · |w|²/2 + Σ loss``. It is not convex, so several starts are tried on the sample,
and the best is polished on all the bags.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import cholesky

from scalemil.bags.block import Block
from scalemil.base.scouting import best_lead, whitener
from scalemil.instance.descent import descend, polish
from scalemil.instance.pooling import Detector, top_mean
from scalemil.instance.training import Training, few_bags

#: From scores and their block: the summed loss, the rows on which it depends, and its slope in those.
Loss = Callable[[np.ndarray, Block], tuple[float, Any, np.ndarray]]

_STEPS, _TOLERANCE = 60, 1e-4
_PASSES, _PASS_TOLERANCE = 25, 1e-4
_WIDEST_HESSIAN = 2048
_SCOUTED_BAGS = 256


@dataclass(frozen=True)
class Hyperplane(Detector):
    coef: np.ndarray
    intercept: float
    top_k: int = 1

    @classmethod
    def at(cls, point: np.ndarray, top_k: int = 1) -> "Hyperplane":
        return cls(point[:-1], float(point[-1]), top_k)

    def scores(self, values: np.ndarray) -> np.ndarray:
        return np.add(values @ self.coef.astype(values.dtype), self.intercept, dtype=np.float64)


def penalty_for(sample: Block, C: float) -> float:
    """The instances' mean squared length over `C`, so that one C suits any number and unit of features."""
    return (float(np.einsum("ij,ij->i", sample.values, sample.values).mean(dtype=np.float64)) or 1.0) / C


def loss_and_gradient(block: Block, point: np.ndarray, loss: Loss) -> tuple[float, np.ndarray]:
    value, rows, slopes = loss(Hyperplane.at(point).scores(block.values), block)
    gradient = np.empty(len(point))
    gradient[:-1], gradient[-1] = slopes.astype(block.values.dtype) @ block.values[rows], slopes.sum()
    return value, gradient


def penalised(
    total: Callable[..., Any], loss: Loss, penalty: float, point: np.ndarray
) -> tuple[float, np.ndarray]:
    value, gradient = total(point, loss)
    gradient[:-1] += penalty * point[:-1]
    return value + penalty * (point[:-1] @ point[:-1]) / 2, gradient


def fit_block(
    block: Block, loss: Loss, penalty: float, starts: Sequence[np.ndarray]
) -> tuple[np.ndarray, float]:
    """The best point ``[w, b]`` that is reached from any of `starts`, and its objective."""
    objective = partial(penalised, partial(loss_and_gradient, block), loss, penalty)
    # The intercept has no penalty, and so far less curvature than the weights.
    weight = block.columns["weight"].sum()
    units = np.append(np.full(block.values.shape[1], 1 / np.sqrt(penalty + weight)), 1 / np.sqrt(weight))

    def rescaled(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point * units)
        return value, gradient * units

    ends = [descend(rescaled, start / units, _STEPS, _TOLERANCE) for start in starts]
    point, value = min(ends, key=lambda end: end[1])
    return point * units, value


def fit_all(training: Training, loss: Loss, penalty: float, point: np.ndarray) -> np.ndarray:
    """From a `point` that fits the sample, one that fits all the bags."""
    if training.complete:
        return point
    sample = training.sample
    _, rows, slopes = loss(Hyperplane.at(point).scores(sample.values), sample)
    # For losses like these, an instance's pull is a fair guess at its curvature.
    bends = 2 * np.abs(slopes) * training.total_weight / sample.columns["weight"].sum()
    rooted = np.column_stack([sample.values[rows], np.ones(len(bends), np.float32)])
    rooted *= np.sqrt(bends, dtype=np.float32)[:, None]
    diagonal = np.einsum("ij,ij->j", rooted, rooted).astype(np.float64)
    if len(point) <= _WIDEST_HESSIAN:
        root = cholesky(rooted.T @ rooted + np.diag(penalty + 1e-3 * diagonal))
    else:
        root = np.sqrt(penalty + diagonal)
    del rooted
    objective = partial(penalised, partial(training.reduce, loss_and_gradient), loss, penalty)
    return polish(objective, point, root, _PASSES, _PASS_TOLERANCE)


def starting_directions(training: Training) -> list[np.ndarray]:
    """One from the bags' means, which suits common witnesses, and one from a search for rare ones."""
    sample = training.sample
    positive, weights = sample.columns["positive"], sample.columns["weight"]
    shares = np.repeat(np.where(positive, weights, -weights) / sample.sizes, sample.sizes)
    between_means = shares.astype(np.float32) @ sample.values
    sample = few_bags(sample, _SCOUTED_BAGS, training.seed)
    whiten = whitener(sample.values)
    white = sample if whiten is None else replace(sample, values=sample.values @ whiten)
    count = int(np.clip(8 * np.median(sample.sizes), 32, 256))
    lead, _ = best_lead(white, sample.columns["positive"], False, count, training.seed)
    return [between_means, lead if whiten is None else whiten @ lead]


def placed(direction: np.ndarray, sample: Block, top_k: int) -> np.ndarray:
    """The point ``[w, b]`` along `direction` whose bag scores best fit labels of ±1."""
    pooled = top_mean(Hyperplane(direction, 0.0).scores(sample.values), sample.offsets, top_k)[0]
    weights, signs = sample.columns["weight"], 2.0 * sample.columns["positive"] - 1
    centre = np.average(pooled, weights=weights)
    spread = np.sqrt(np.average((pooled - centre) ** 2, weights=weights)) or 1.0
    slope = max(np.average((pooled - centre) * signs, weights=weights) / spread, 0.1) / spread
    return slope * np.append(direction, -centre)
