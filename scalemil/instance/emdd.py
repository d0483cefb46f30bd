"""EM-DD (Zhang and Goldman, 2001)."""

from dataclasses import replace
from functools import partial

import numpy as np

from scalemil.bags.block import Block
from scalemil.instance.dd import DiverseDensity, Total, chain, distances, likelihood
from scalemil.instance.samples import in_positive_bag
from scalemil.kernels.witnesses import column_maxima

_STEPS_A_ROUND = 10


def witness_loss(block: Block, anchors: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`density_loss` when, for each restart, a bag is just one instance.

    In a positive bag it is the nearest to that row of `anchors`, and in a negative bag to that of `points`.
    Finding the first again costs one wider product, and saves keeping anything between passes.
    """
    before, apart = np.vsplit(distances(block.values, np.vstack([anchors, points])), 2)
    before = np.where(in_positive_bag(block), before, apart)
    closeness = np.ascontiguousarray(-before.T, np.float32)
    rows = column_maxima(closeness, np.zeros(len(closeness), np.float32), block.offsets)[1].T
    witnesses = replace(block, offsets=np.arange(len(block) + 1))
    loss, pulls = likelihood(np.take_along_axis(apart, rows, axis=1), witnesses)
    slopes = np.zeros(apart.shape)
    np.put_along_axis(slopes, rows, pulls, axis=1)
    return loss, chain(slopes, block.values, points)


class EMDD(DiverseDensity):
    """EM-DD: Diverse Density in which each bag stands for its one instance nearest to the target.

    The E-step picks those instances, and the M-step maximises their penalised likelihood, as
    `DiverseDensity` defines it, for a few steps. The paper (Zhang and Goldman, 2001) minimises a squared
    error instead, and also holds the instances of negative bags fixed, so that it may cycle.
    The best restart is chosen by training likelihood alone. Parameters, passes and memory are
    those of `DiverseDensity`.

    Examples
    --------
    >>> from scalemil import make_bags
    >>> bags = make_bags(600, n_features=8, noise=0)
    >>> EMDD().fit(bags[:500]).score(bags[500:]) > 0.8
    True
    """

    def _climb(self, total: Total, points: np.ndarray, steps: int) -> np.ndarray:
        values = np.full(len(points), np.inf)
        for _ in range(-(-steps // _STEPS_A_ROUND)):
            before = values
            points, values = self._minimise(partial(total, witness_loss, points), points, _STEPS_A_ROUND)
            if np.allclose(values, before, rtol=1e-3):
                break
        return points[np.argsort(values, kind="stable")]
