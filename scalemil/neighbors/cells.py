"""Candidates from instances: bags that hold an instance close to one of the query's."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import faiss
import numpy as np

from scalemil.bags.block import Block, expand_ranges, offsets_of
from scalemil.bags.collection import Bags
from scalemil.base.scaling import affordable_sample
from scalemil.engine import budget
from scalemil.engine.planning import cut, plan_blocks
from scalemil.engine.sampling import sample_instances
from scalemil.engine.threads import serial_faiss
from scalemil.io.models import Saveable
from scalemil.kernels.assignment import memberships
from scalemil.kernels.cell_scan import CODE_PANEL, nearest_owners, write_codes
from scalemil.kernels.probes import SHELLS, choose_probes
from scalemil.kernels.tiles import as_instances
from scalemil.neighbors.distances import Metric, scaled, unchanged

_MOST_CELLS = 4096
_SAMPLE_A_CELL = 32
_PROBES_A_BATCH = 2**22
# An instance's owner, step and length, and what sorting it into its list takes for a while.
_BYTES_BESIDE_CODES = 12 + 28


def coarse_centres(points: np.ndarray, n_cells: int, seed: int) -> np.ndarray:
    """Rough k-means centres: enough to divide the points into lists."""
    with serial_faiss():
        model = faiss.Kmeans(points.shape[1], n_cells, niter=8, seed=seed, min_points_per_centroid=1)
        model.train(points)
    return model.centroids


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    nearest, identity = np.zeros(len(points), np.int64), np.repeat([[0.0], [1.0]], points.shape[1], axis=1)
    codebook = (np.ones_like(centres), centres, np.zeros(len(centres), np.float32), False)
    memberships(*as_instances(points, identity), identity, *codebook, nearest, np.zeros((0, 0), np.float32))
    return nearest


def _sort_keys(block: Block, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each instance's place among all, and a number that orders it by cell and then by its residual."""
    cells = nearest_centres(block.values, centres)
    residuals = block.values - centres[cells]
    lengths = np.einsum("ij,ij->i", residuals, residuals)
    return expand_ranges(block.columns["first"], block.sizes), cells << 32 | lengths.view(np.int32)


@dataclass(frozen=True)
class CellIndex(Saveable):
    """Inverted lists of int8 residuals, laid out as `kernels.cell_scan` describes.

    List i fills slots ``starts[i]:starts[i + 1]``. Effort is the number of lists that an instance probes.
    `reaches` are the bags' squared radii, for the reverse search.
    """

    centres: np.ndarray
    shells: np.ndarray
    starts: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    n_bags: int
    #: Whether the closest pair of instances is the distance itself, and not only a bound on it.
    decisive: bool
    reaches: np.ndarray | None = None

    @classmethod
    def build(cls, bags: Bags, metric: Metric, seed: int) -> "CellIndex":
        n_instances, half = bags.n_instances, -(-bags.n_features // 2)
        budget.require(n_instances * (2 * half + _BYTES_BESIDE_CODES), "The index", "use method='exact'")
        n_cells = int(min(n_instances**0.5, _MOST_CELLS))
        sample = sample_instances(bags, affordable_sample(_SAMPLE_A_CELL * n_cells, bags.n_features), seed)
        centres = coarse_centres(metric.scaler(sample), min(n_cells, len(sample)), seed)

        columns = {"first": offsets_of(bags.sizes)[:-1]}
        blocks = plan_blocks(bags, per_instance=12 * bags.n_features, columns=columns).map(
            scaled, metric.scaler
        )
        keys = np.empty(n_instances, np.int64)
        for places, some in blocks.stream(_sort_keys, centres, title="Indexing"):
            keys[places] = some
        cells = (keys >> 32).astype(np.int16)
        sizes = np.bincount(cells, minlength=len(centres))
        starts = offsets_of(-(-sizes // CODE_PANEL) * CODE_PANEL)
        order = np.argsort(keys, kind="stable")
        keys[order] = expand_ranges(starts[:-1], sizes)
        slots, n_slots = keys, int(starts[-1])
        del order

        codes = np.zeros((n_slots // CODE_PANEL, half, CODE_PANEL, 2), np.int8)
        steps, lengths = np.zeros(n_slots, np.float32), np.full(n_slots, np.inf, np.float32)
        owners = np.zeros(n_slots, np.int32)
        for block in blocks.stream(unchanged, title="Compressing"):
            places = expand_ranges(block.columns["first"], block.sizes)
            write_codes(block.values, centres, cells[places], slots[places], (codes, steps, lengths))
            owners[slots[places]] = np.repeat(block.positions, block.sizes)
        used = sizes > 0
        shells = lengths[
            starts[:-1][used]
            + np.arange(SHELLS)[:, None] * sizes[used] // SHELLS
            + sizes[used] // (2 * SHELLS)
        ]
        starts, decisive = np.append(starts[:-1][used], n_slots), metric.name == "min" or metric.rank == 1
        return cls(centres[used], shells, starts, codes, steps, lengths, owners, len(bags), decisive)

    def with_radii(self, radii: np.ndarray) -> "CellIndex":
        return replace(self, reaches=np.square(np.minimum(radii, 1e15), dtype=np.float32))

    @cached_property
    def _lengths_less_reach(self) -> np.ndarray:
        # The margins cover the rounding of the codes.
        return 0.999 * self.lengths - 1.02 * self.reaches[self.owners]  # type: ignore[index]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def greatest_effort(self) -> float:
        return 2.0 * len(self.centres) + 64

    def work(self, effort: float, size: float, d: int) -> float:
        """Roughly, the multiplications that take as long as one query, if bags have `size` instances."""
        return 0.5 * effort * size * len(self.owners) / len(self.centres) * d

    def n_candidates(self, k: int, effort: float) -> int:
        # At the greatest effort every bag is a candidate, so that tuning can reach any recall.
        share = (effort / self.greatest_effort) ** (8 if self.decisive else 2)
        spare = int(6 + effort * (1 / 16 if self.decisive else 8) + share * self.n_bags)
        return min(self.n_bags, k + k // 4 + spare)

    def candidates(
        self, queries: Block, references: Bags, k: int, effort: float, reverse: bool
    ) -> np.ndarray:
        """A row of bags for each scaled query: its likely `k` nearest, or those that it likely reaches."""
        lengths = self._lengths_less_reach if reverse else self.lengths
        index = (self.centres, self.starts, self.owners, self.codes, self.steps, lengths)
        limits = (self.n_bags, self.n_candidates(k, effort), 0.0 if reverse else np.inf)
        parts = []
        for first, last in pairwise(cut(queries.offsets, int(_PROBES_A_BATCH / (effort + 1)))):
            offsets = queries.offsets[first : last + 1] - queries.offsets[first]
            points = queries.values[queries.offsets[first] : queries.offsets[last]]
            probes = choose_probes(points, offsets, self.centres, self.shells, float(effort))
            bags = np.repeat(np.arange(last - first), np.diff(offsets)), queries.columns["itself"][first:last]
            parts.append(nearest_owners((points, *bags), probes, index, *limits))
        return np.concatenate(parts)
