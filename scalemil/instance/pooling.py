"""From the scores of instances to the scores of bags, with formula and gradient side by side."""

import numpy as np

from scalemil.bags.block import Block
from scalemil.io.models import Saveable
from scalemil.kernels.witnesses import top_rows

_TINY = 1e-300
# Past this a hazard underflows, and a positive bag would lose its pull.
_LEAST_LOG_ODDS = -600


def top_mean(scores: np.ndarray, offsets: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of each bag's `k` highest scores, the rows of those witnesses, and how many each bag has."""
    rows, edges = top_rows(scores, offsets, k)
    counts = edges[1:] - edges[:-1]
    return scores[rows] if k == 1 else np.add.reduceat(scores[rows], edges[:-1]) / counts, rows, counts


def softplus(scores: np.ndarray) -> np.ndarray:
    """``-log(1 - sigmoid(score))``: an instance's hazard. Several times faster than ``logaddexp``."""
    return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))


def noisy_or_loss(hazards: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The weighted negative log-likelihood of the bags' labels, and its slope in each instance's hazard.

    A hazard is ``-log(1 - p)``, so a bag is negative with probability ``exp(-Σ hazards)``. The last axis
    runs over instances.
    """
    totals = np.add.reduceat(hazards, block.offsets[:-1], axis=-1) + _TINY
    chances = -np.expm1(-totals)
    positive, weights = block.columns["positive"], block.columns["weight"]
    slopes = weights * np.where(positive, 1 - 1 / chances, 1)
    return np.where(positive, -np.log(chances), totals) @ weights, np.repeat(slopes, block.sizes, axis=-1)


def logistic_noisy_or(scores: np.ndarray, block: Block) -> tuple[float, np.ndarray]:
    """`noisy_or_loss` for scores that are log-odds."""
    scores = np.maximum(scores, _LEAST_LOG_ODDS)
    hazards = softplus(scores)
    loss, slopes = noisy_or_loss(hazards, block)
    slopes *= np.exp(scores - hazards)
    # Slopes too small for float32 would become subnormal, which is slow.
    slopes[np.abs(slopes) < 1e-20] = 0
    return float(loss), slopes


def noisy_or(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """From the log-odds of instances, those of each bag's having a witness."""
    totals = np.add.reduceat(softplus(np.maximum(scores, _LEAST_LOG_ODDS)), offsets[:-1])
    return totals + np.log(-np.expm1(-totals))


class Detector(Saveable):
    """Scores scaled instances for one concept."""

    top_k: int = 1

    def scores(self, values: np.ndarray) -> np.ndarray:
        """A float64 score for each row."""
        raise NotImplementedError

    def pool(self, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The scores of bags from those of their instances: the mean of the `top_k` best."""
        return top_mean(scores, offsets, self.top_k)[0]

    @property
    def bytes_per_instance(self) -> int:
        """What `scores` allocates, beyond a copy of its input."""
        return 0


def bag_scores(block: Block, detector: Detector) -> np.ndarray:
    return detector.pool(detector.scores(block.values), block.offsets)
