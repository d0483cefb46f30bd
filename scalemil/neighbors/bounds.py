"""Candidates for the maximal Hausdorff distance, which one outlying instance decides.

No vector for a whole bag predicts it well. But a query's most outlying instance alone gives a lower bound
that rules most references out, and references with outliers of their own are seldom anyone's neighbours.
"""

from dataclasses import dataclass, replace

import numpy as np

from scalemil.bags.block import Block
from scalemil.bags.collection import Bags
from scalemil.engine.pairs import plan_side
from scalemil.io.models import Saveable
from scalemil.kernels.pruning import survivors
from scalemil.kernels.ranking import smallest
from scalemil.kernels.set_distances import candidate_distances
from scalemil.kernels.set_kernels import least_squares
from scalemil.kernels.tiles import as_instances
from scalemil.neighbors.distances import Metric, scaled, unchanged

_GREATEST_EFFORT = 32.0
_FIRST_BAGS = 32


def _lengths(block: Block) -> np.ndarray:
    return np.einsum("ij,ij->i", block.values, block.values)


def _reach(block: Block) -> np.ndarray:
    return np.maximum.reduceat(_lengths(block), block.offsets[:-1])


@dataclass(frozen=True)
class BoundIndex(Saveable):
    """The references in `order` of their most outlying instance. Effort sets how many are tried."""

    metric: Metric
    order: np.ndarray
    radii: np.ndarray | None = None

    @classmethod
    def build(cls, bags: Bags, metric: Metric, seed: int) -> "BoundIndex":
        return cls(metric, np.argsort(metric.side(bags).gather(_reach, title="Indexing"), kind="stable"))

    def with_radii(self, radii: np.ndarray) -> "BoundIndex":
        return replace(self, radii=radii)

    @property
    def greatest_effort(self) -> float:
        return _GREATEST_EFFORT

    def work(self, effort: float, size: float, d: int) -> float:
        return 0.25 * effort / _GREATEST_EFFORT * len(self.order) * size * max(size, 16) * d

    def n_candidates(self, k: int, effort: float) -> int:
        return k

    def candidates(
        self, queries: Block, references: Bags, k: int, effort: float, reverse: bool
    ) -> np.ndarray:
        points = queries.values[np.lexsort((-_lengths(queries), queries.owners))]
        outliers, itself, affine = (
            points[queries.offsets[:-1]],
            queries.columns["itself"],
            self.metric.scaler.affine,
        )
        best, names = np.full((len(queries), k), np.inf, np.float32), np.full((len(queries), k), -1)
        tried = self.order[: k + 1 + int(len(self.order) * effort / _GREATEST_EFFORT)]
        # Parts double in size, so that the bar is already low when the large ones come.
        for part in np.split(tried, _FIRST_BAGS << np.arange(((len(tried) - 1) // _FIRST_BAGS).bit_length())):
            for block in plan_side(references[part]).stream(unchanged):
                own, others = part[block.positions], scaled(block, self.metric.scaler)
                radii = (
                    self.radii[own] if reverse and self.radii is not None else np.zeros(len(own), np.float32)
                )
                bars = np.minimum(best[:, -1], 0 if reverse else np.inf)
                squares = least_squares(others.values, others.offsets, outliers)
                left = survivors(points, queries.offsets, others.values, others.offsets, squares, bars, radii)
                distances = np.full(left.shape, np.inf, np.float32)
                raw = (*as_instances(block.values, affine), affine, block.offsets)
                candidate_distances(points, queries.offsets, *raw, left, self.metric.codes, 1, distances)
                found = np.hstack([names, np.where(left < 0, -1, own[left])])
                best, names = smallest(np.hstack([best, distances - radii[left]]), found, itself, k)
        return names
