"""Candidates from a vector for each bag, whose inner products are trained to predict the bag distance.

A bag's profile is its least, mean and greatest distance to some landmarks. On a sample, the exact distances
are regressed on both bags' profiles, as ``q·M·r + b·r`` plus a term of the query alone. The leading
eigenvectors of M give short vectors, which faiss searches.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import faiss
import numpy as np

from scalemil.bags.block import Block
from scalemil.bags.collection import Bags
from scalemil.engine import budget
from scalemil.engine.planning import plan_blocks
from scalemil.engine.threads import serial_faiss
from scalemil.io.models import Saveable
from scalemil.kernels.set_kernels import profiles
from scalemil.neighbors.cells import coarse_centres, nearest_centres
from scalemil.neighbors.distances import Metric, scaled
from scalemil.neighbors.thinning import draw_bags, miniature, thinned

_LANDMARKS = 128
_SAMPLE_BAGS, _SAMPLE_INSTANCES = 2048, 40_000
_RIDGE = 1e-3
# The last two of a vector's entries are the bag's own share of any distance, and its radius.
_WIDTH = 64
_CANDIDATES_AN_EFFORT = 4
_SCANNED_A_CANDIDATE = 16
_WORK_A_CANDIDATE = 4e4
_ROWS_A_BATCH = 2**16


def _profile(block: Block, landmarks: np.ndarray, most: int) -> np.ndarray:
    block = thinned(block, most)
    distances = profiles(block.values, block.offsets, landmarks).reshape(len(block), -1)
    return np.column_stack([distances, np.log(block.sizes, dtype=np.float32)])


@dataclass(frozen=True)
class Embedding(Saveable):
    """A reference's vector is its centred profile times `projection`. A query's also takes `signs`."""

    landmarks: np.ndarray
    most_instances: int
    mean: np.ndarray
    projection: np.ndarray
    signs: np.ndarray

    @classmethod
    def fit(cls, sample: Block, metric: Metric, seed: int) -> "Embedding":
        some = sample.values[draw_bags(len(sample.values), 128 * _LANDMARKS, seed)]
        landmarks, most = coarse_centres(some, min(_LANDMARKS, len(some)), seed), int(sample.sizes.max())
        features = _profile(sample, landmarks, most).astype(np.float64)
        mean = features.mean(axis=0)
        variances, axes = np.linalg.eigh((features - mean).T @ (features - mean))
        whiten = axes / np.sqrt(np.abs(variances) + _RIDGE * variances.mean() + 1e-30)
        basis = (features - mean) @ whiten

        distances = metric.between(sample, sample).astype(np.float64) / metric.unit
        # A bag's zero distance to itself says nothing about other pairs.
        np.fill_diagonal(
            distances, np.partition(distances, min(1, len(sample) - 1))[:, min(1, len(sample) - 1)]
        )
        strengths, directions = np.linalg.eigh(basis.T @ distances @ basis)
        leading = np.argsort(-np.abs(strengths))[: _WIDTH - 2]
        projection, signs = np.zeros((len(mean), _WIDTH), np.float32), np.zeros(_WIDTH, np.float32)
        projection[:, : len(leading)] = whiten @ directions[:, leading] * np.abs(strengths[leading]) ** 0.5
        projection[:, -2] = whiten @ (distances.mean(axis=0) @ basis)
        signs[: len(leading)] = -np.sign(strengths[leading])
        return cls(landmarks, most, mean.astype(np.float32), projection, signs)

    def __call__(self, block: Block) -> np.ndarray:
        vectors = (_profile(block, self.landmarks, self.most_instances) - self.mean) @ self.projection
        return np.clip(vectors, -6e4, 6e4).astype(np.float16)


@dataclass(frozen=True)
class EmbeddingIndex(Saveable):
    """The references' `vectors`, each in one of the inverted lists. Effort sets the number of candidates."""

    embedding: Embedding
    vectors: np.ndarray
    cells: np.ndarray

    @classmethod
    def build(cls, bags: Bags, metric: Metric, seed: int) -> "EmbeddingIndex":
        budget.require(
            len(bags) * (6 * _WIDTH + 32) + 24 * _SAMPLE_BAGS**2, "The index", "use method='exact'"
        )
        embedding = Embedding.fit(
            miniature(bags, metric.scaler, _SAMPLE_BAGS, _SAMPLE_INSTANCES, seed), metric, seed
        )
        blocks = plan_blocks(bags, per_bag=48 * _LANDMARKS, per_instance=4 * bags.n_features)
        vectors = blocks.map(scaled, metric.scaler).gather(embedding, title="Indexing")
        n_cells = int(len(bags) ** 0.5)
        centres = coarse_centres(
            vectors[draw_bags(len(bags), 32 * n_cells, seed)].astype(np.float32), n_cells, seed
        )
        cells = np.unique(nearest_centres(vectors, centres), return_inverse=True)[1]
        return cls(embedding, vectors, cells.astype(np.int32))

    def with_radii(self, radii: np.ndarray) -> "EmbeddingIndex":
        vectors = self.vectors.copy()
        vectors[:, -1] = np.minimum(radii, 6e4)
        return replace(self, vectors=vectors)

    @cached_property
    def _lists(self) -> Any:
        """Probing by a list's mean vector ranks lists by their mean predicted distance."""
        sizes, means = np.bincount(self.cells), faiss.IndexFlatIP(_WIDTH)
        sums = np.column_stack([np.bincount(self.cells, column) for column in self.vectors.T])
        means.add(sums / sizes[:, None])
        kind = (faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT, False)
        lists = faiss.IndexIVFScalarQuantizer(means, _WIDTH, len(sizes), *kind)
        lists.is_trained = True
        for at in range(0, len(self.cells), _ROWS_A_BATCH):
            vectors = self.vectors[at : at + _ROWS_A_BATCH].astype(np.float32)
            cells = self.cells[at : at + _ROWS_A_BATCH].astype(np.int64)
            lists.add_core(len(cells), faiss.swig_ptr(vectors), None, faiss.swig_ptr(cells))
        return lists

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def greatest_effort(self) -> float:
        return len(self.cells) / _CANDIDATES_AN_EFFORT

    def work(self, effort: float, size: float, d: int) -> float:
        return _CANDIDATES_AN_EFFORT * effort * (size * max(size, 32) * d + _WORK_A_CANDIDATE)

    def n_candidates(self, k: int, effort: float) -> int:
        return min(len(self.cells), k + 1 + int(_CANDIDATES_AN_EFFORT * effort))

    def candidates(
        self, queries: Block, references: Bags, k: int, effort: float, reverse: bool
    ) -> np.ndarray:
        vectors, count = self.embedding(queries) * self.embedding.signs, self.n_candidates(k, effort)
        vectors[:, -2:] = -1, reverse
        with serial_faiss():
            n_probes = 2 + int(_SCANNED_A_CANDIDATE * count / len(self.cells) * self._lists.nlist)
            return self._lists.search(vectors, count, params=faiss.SearchParametersIVF(nprobe=n_probes))[1]
