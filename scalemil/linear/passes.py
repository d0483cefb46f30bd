"""What one pass of the solver computes on a block of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from scalemil.bags.block import Rows
from scalemil.engine.sampling import keyed_uniform
from scalemil.linear.losses import LOSSES


@dataclass(frozen=True)
class Problem:
    """Minimise ``|w|²/2 + C Σ weight · loss(w·x + b, y)`` for each of `outputs`, on some columns of x."""

    loss: str
    C: float
    features: range
    outputs: range


@dataclass(frozen=True)
class Query:
    """Evaluate `problem` at `point`, which has a row ``[w, b]`` for each output.

    Each row is also sampled with probability ``rate × curvature``, at most one.
    """

    problem: Problem
    point: np.ndarray
    rate: float = 0


@dataclass(frozen=True)
class Sample:
    """Some rows, with their targets, their weights and the chance that each had of being drawn."""

    values: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    chances: np.ndarray


@dataclass(frozen=True)
class Answer:
    """Sums over rows, without the penalty on w."""

    loss: np.ndarray
    gradient: np.ndarray
    curvature: float
    samples: list[Sample] = field(default_factory=list)

    def __add__(self, other: "Answer") -> "Answer":
        return Answer(
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.curvature + other.curvature,
            self.samples + other.samples,
        )


def scores_at(point: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values @ point[:, :-1].T.astype(values.dtype) + point[:, -1]


def answer_queries(
    rows: Rows, queries: Sequence[Query], expand: Callable[[np.ndarray], np.ndarray]
) -> tuple[Answer, ...]:
    targets = expand(rows.columns["target"])
    weights = rows.columns["weight"] if "weight" in rows.columns else np.ones(len(targets))
    return tuple(_answer(rows, targets, weights, query) for query in queries)


def _answer(rows: Rows, targets: np.ndarray, weights: np.ndarray, query: Query) -> Answer:
    problem = query.problem
    values = rows.values[:, problem.features.start : problem.features.stop]
    targets = targets[:, problem.outputs.start : problem.outputs.stop]
    costs = problem.C * weights
    scores = scores_at(query.point, values) if query.point.any() else np.zeros(targets.shape)
    loss, slope, bend = LOSSES[problem.loss](scores, targets)
    slope *= costs[:, None]
    gradient = np.empty(query.point.shape)
    gradient[:, :-1] = slope.T.astype(values.dtype) @ values
    gradient[:, -1] = slope.sum(axis=0)
    curvature = costs * bend.sum(axis=1) / bend.shape[1]
    samples = []
    if query.rate == np.inf:
        samples = [Sample(values, targets, weights, np.ones(len(values)))]
    elif query.rate:
        chances = np.minimum(query.rate * curvature, 1)
        drawn = np.flatnonzero(keyed_uniform(rows.positions) < chances)
        samples = [Sample(values[drawn], targets[drawn], weights[drawn], chances[drawn])]
    return Answer(costs @ loss, gradient, float(curvature.sum()), samples)
