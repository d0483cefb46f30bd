"""Random choices that depend on the seed and on positions, never on blocks, workers or the source."""

from typing import Any

import numpy as np

from scalemil.bags.block import Block, expand_ranges, offsets_of
from scalemil.bags.collection import Bags
from scalemil.engine import budget
from scalemil.engine.planning import plan_blocks


def keyed_uniform(positions: np.ndarray, seed: int = 0) -> np.ndarray:
    """A uniform number in [0, 1) for each position: SplitMix64's output at that step."""
    state = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(seed * 0xD1342543DE82EF95 % 2**64)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((state ^ (state >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def _pick(block: Block, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = block.columns["count"]
    slots = expand_ranges(block.columns["first"], counts)
    return slots, block.values[np.repeat(block.offsets[:-1], counts) + rows[slots]]


def take_instances(bags: Bags, chosen: np.ndarray) -> np.ndarray:
    """The instances at `chosen`: rising positions among all the instances of `bags`, end to end."""
    budget.require(
        2 * len(chosen) * bags.n_features * bags.dtype.itemsize,
        f"A sample of {len(chosen):,} instances",
        "lower sample_size",
    )
    offsets = bags.source.offsets if bags.sizes is bags.source.sizes else offsets_of(bags.sizes)
    owners = np.searchsorted(offsets, chosen, side="right") - 1
    touched, first, count = np.unique(owners, return_index=True, return_counts=True)
    blocks = plan_blocks(bags[touched], columns={"first": first, "count": count})
    sample = np.empty((len(chosen), bags.n_features), bags.dtype)
    for slots, values in blocks.collect(_pick, chosen - offsets[owners], title="Sampling"):
        sample[slots] = values
    return sample


def sample_instances(bags: Bags, size: int, seed: Any) -> np.ndarray:
    """`size` instances drawn uniformly, without repeats, from all of `bags`; every one if there are fewer."""
    total = bags.n_instances
    if size >= total:
        return take_instances(bags, np.arange(total))
    return take_instances(bags, np.sort(np.random.default_rng(seed).choice(total, size, replace=False)))


def sample_runs(bags: Bags, n_runs: int, length: int, seed: Any) -> np.ndarray:
    """Runs of consecutive instances from random places. Unlike a uniform sample, they take few reads."""
    starts = np.random.default_rng(seed).integers(bags.n_instances, size=n_runs)
    return take_instances(bags, np.unique((starts[:, None] + np.arange(length)) % bags.n_instances))
