"""Small stand-ins for large bags and large collections, where a choice needs only an estimate."""

from dataclasses import replace

import numpy as np

from scalemil.bags.block import Block, expand_ranges, offsets_of
from scalemil.bags.collection import Bags
from scalemil.base.scaling import Scaler, affordable_sample
from scalemil.engine.sampling import take_instances

_LEAST_BAGS = 192


def evenly_spaced(offsets: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of up to `most` instances of each bag, and the offsets of the bags that they make."""
    sizes = np.diff(offsets)
    counts = np.minimum(sizes, most)
    within = expand_ranges(0 * counts, counts) * np.repeat(sizes, counts) // np.repeat(counts, counts)
    return np.repeat(offsets[:-1], counts) + within, offsets_of(counts)


def thinned(block: Block, most: int) -> Block:
    if block.sizes.max() <= most:
        return block
    rows, offsets = evenly_spaced(block.offsets, most)
    return replace(block, values=block.values[rows], offsets=offsets)


def draw_bags(n_bags: int, most: int, seed: int, classes: np.ndarray | None = None) -> np.ndarray:
    """The rising positions of `most` random bags. Rare `classes` get a few more than their share."""
    order = np.random.default_rng(seed).permutation(n_bags)
    if classes is None or n_bags <= most:
        return np.sort(order[:most])
    sizes = np.bincount(classes)
    by_class = order[np.argsort(classes[order], kind="stable")]
    assured = np.minimum(sizes, max(1, most // (8 * len(sizes))))
    return np.union1d(order[:most], by_class[expand_ranges(offsets_of(sizes)[:-1], assured)])


def miniature(
    bags: Bags, scaler: Scaler, n_bags: int, n_instances: int, seed: int, classes: np.ndarray | None = None
) -> Block:
    """A scaled block of up to about `n_bags` random bags, thinned if they hold more than `n_instances`."""
    n_instances = affordable_sample(n_instances, bags.n_features)
    n_bags = min(n_bags, max(_LEAST_BAGS, int(n_instances / bags.sizes.mean())))
    chosen = draw_bags(len(bags), n_bags, seed, classes)
    sizes = np.sort(bags.sizes[chosen])
    # The total that is left if every bag is cut to the size of each in turn.
    totals = np.cumsum(sizes) + sizes * np.arange(len(sizes))[::-1]
    most = max(sizes[totals <= n_instances].max(initial=1), n_instances // len(sizes))
    rows, offsets = evenly_spaced(offsets_of(bags.sizes[chosen]), most)
    return Block(scaler(take_instances(bags[chosen], rows)), offsets, chosen)
