"""What a learner is given: bags with and without one concept, streamed in full and sampled in memory.

Restarts and other searches run on the sample, where a step costs microseconds. Only the winner makes passes
over all the bags, and none if the sample is all of them. The sample's size is fixed, so that results do not
depend on the budget.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from scalemil.bags.block import Block, expand_ranges, offsets_of
from scalemil.bags.collection import Bags
from scalemil.base.scouting import capped, thinned
from scalemil.engine import budget
from scalemil.engine.blocks import Blocks, add
from scalemil.engine.planning import plan_blocks
from scalemil.instance.pooling import Detector

R = TypeVar("R")

SAMPLE_VALUES = 2**24
# Of each class. Bags are thinned rather than fall below the fewest.
FEWEST_BAGS, MOST_BAGS = 100, 2048
# What a learner allocates for an instance, beside its features, counted in float32 values.
_OVERHEAD = 16


def select(block: Block, bags: np.ndarray) -> Block:
    """Some of a block's bags, by mask or number."""
    sizes = block.sizes[bags]
    values = block.values[expand_ranges(block.offsets[:-1][bags], sizes)]
    columns = {name: column[bags] for name, column in block.columns.items()}
    return Block(values, offsets_of(sizes), block.positions[bags], columns)


def join(blocks: Sequence[Block]) -> Block:
    return Block(
        np.concatenate([block.values for block in blocks]),
        offsets_of(np.concatenate([block.sizes for block in blocks])),
        np.concatenate([block.positions for block in blocks]),
        {name: np.concatenate([block.columns[name] for block in blocks]) for name in blocks[0].columns},
    )


def singletons(values: np.ndarray, positions: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Block:
    """Each instance as a bag of its own."""
    return Block(values, np.arange(len(values) + 1), positions, {"positive": positive, "weight": weights})


def balanced(positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights that give both classes the same total: the harmonic mean of their totals."""
    totals = np.bincount(positive, weights, minlength=2)
    return weights * (2 * totals[::-1] / totals.sum())[positive.astype(np.intp)]


def transformed(block: Block, transforms: Sequence[Callable[[np.ndarray], np.ndarray]]) -> Block:
    values = block.values
    for transform in transforms:
        values = transform(values)
    return replace(block, values=values)


def _favourites(block: Block, detector: Detector, count: int) -> Block:
    """`count` instances of each bag: the best half by score, and evenly spaced ones from the rest."""
    counts = np.minimum(block.sizes, count)
    ranked = np.lexsort((-detector.scores(block.values), block.owners))
    places, size, half = expand_ranges(0 * counts, counts), np.repeat(block.sizes, counts), (count + 1) // 2
    spaced = half + (places - half) * (size - half) // max(count - half, 1)
    ranks = np.where((places < half) | (size <= count), places, spaced)
    rows = ranked[np.repeat(block.offsets[:-1], counts) + ranks]
    return Block(block.values[rows], offsets_of(counts), block.positions)


def few_bags(sample: Block, each: int, seed: int) -> Block:
    """At most `each` bags of either class."""
    positive = sample.columns["positive"]
    if np.bincount(positive).max() <= each:
        return sample
    order = np.random.default_rng(seed).permutation(len(sample))
    return select(sample, np.concatenate([order[positive[order] == side][:each] for side in (False, True)]))


@dataclass(frozen=True)
class Training:
    """Blocks from here hold transformed float32 instances, and the columns ``positive`` and ``weight``.

    Weights are balanced between the classes; how common a class is matters only to the threshold.
    """

    bags: Bags
    positive: np.ndarray
    weights: np.ndarray
    #: The scaler, then any feature maps. `width` is that of the last one's output.
    transforms: tuple[Callable[[np.ndarray], np.ndarray], ...]
    width: int
    seed: int
    #: Instances with labels of their own, untransformed, as bags of one; positions name their real bags.
    known: Block | None = None

    def without(self, left_out: np.ndarray) -> "Training":
        """The same problem less the bags of a mask."""
        kept, known = ~left_out, None
        if self.known is not None and kept[self.known.positions].any():
            known = select(self.known, kept[self.known.positions])
            known = replace(known, positions=(np.cumsum(kept) - 1)[known.positions])
        return replace(
            self, bags=self.bags[kept], positive=self.positive[kept], weights=self.weights[kept], known=known
        )

    def mapped(self, transform: Callable[[np.ndarray], np.ndarray], width: int) -> "Training":
        return replace(self, transforms=(*self.transforms, transform), width=width)

    def folds(self, count: int, draw: int = 0) -> np.ndarray:
        """A fold for each bag, stratified, and evenly so within the sample. Each `draw` gives other folds."""
        random, folds = np.random.default_rng([self.seed, 4, draw]), np.empty(len(self.bags), np.int32)
        for side in self._shuffled_sides:
            turns = np.tile(np.arange(count), (-(-len(side) // count), 1))
            folds[side] = random.permuted(turns, axis=1).ravel()[: len(side)]
        return folds

    @property
    def n_rarer(self) -> int:
        """How many bags the smaller class has."""
        return min(map(len, self._shuffled_sides))

    @cached_property
    def _shuffled_sides(self) -> list[np.ndarray]:
        order = np.random.default_rng([self.seed, 1]).permutation(len(self.bags))
        return [order[self.positive[order] == side] for side in (False, True)]

    @cached_property
    def _sample_plan(self) -> tuple[np.ndarray, np.ndarray]:
        room = SAMPLE_VALUES // (max(self.width, self.bags.n_features) + _OVERHEAD)
        each = MOST_BAGS
        if self.bags.n_instances > room:
            each = int(np.clip(room / (2 * self.bags.sizes.mean()), min(FEWEST_BAGS, room // 4 + 2), each))
        chosen = np.sort(np.concatenate([side[:each] for side in self._shuffled_sides]))
        return chosen, capped(self.bags.sizes[chosen], room)

    @property
    def sampled(self) -> np.ndarray:
        """The positions of the sample's bags."""
        return self._sample_plan[0]

    @cached_property
    def complete(self) -> bool:
        """Whether the sample is all the data."""
        return bool(self._sample_plan[1].sum() == self.bags.n_instances)

    @cached_property
    def sample(self) -> Block:
        """A bounded share of the bags, thinned if they are large, and then the known instances."""
        chosen, counts = self._sample_plan
        row_bytes = self.bags.n_features * self.bags.dtype.itemsize + 12 * (self.width + _OVERHEAD)
        budget.require(int(counts.sum()) * row_bytes, "The sample that training starts from")
        return self._as_sample(transformed(thinned(self.bags[chosen], counts), self.transforms))

    @property
    def is_thinned(self) -> bool:
        return bool((self._sample_plan[1] < self.bags.sizes[self.sampled]).any())

    def refocused(self, detector: Detector) -> Block:
        """The sample again, in one pass over its bags, keeping the instances that `detector` likes best."""
        chosen, counts = self._sample_plan
        block = join(self._plan(chosen).collect(_favourites, detector, int(counts.max()), title="Training"))
        return self._as_sample(select(block, np.argsort(block.positions)))

    def _as_sample(self, block: Block) -> Block:
        """`block`, which has transformed instances of each sampled bag, with labels and known instances."""
        positive = self.positive[self.sampled]
        columns = {"positive": positive, "weight": balanced(positive, self.weights[self.sampled])}
        block = Block(block.values, block.offsets, self.sampled, columns)
        return block if self.known is None else join([block, self._known])

    @cached_property
    def _known(self) -> Block:
        assert self.known is not None
        return transformed(self.known, self.transforms)

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return {"positive": self.positive, "weight": balanced(self.positive, self.weights)}

    @property
    def total_weight(self) -> float:
        return float(
            self._columns["weight"].sum() + (self.known.columns["weight"].sum() if self.known else 0)
        )

    def _plan(self, positions: Any = slice(None)) -> Blocks[Block]:
        """One reading of the bags at `positions`, without the known instances."""
        per_instance = 4 * (self.bags.n_features + self.width * (len(self.transforms) - 1) + _OVERHEAD)
        columns = {name: column[positions] for name, column in self._columns.items()}
        blocks = plan_blocks(self.bags[positions], per_instance=per_instance, columns=columns)
        return blocks.map(transformed, self.transforms)

    @cached_property
    def _blocks(self) -> Blocks[Block]:
        nbytes = 4 * self.width * self.bags.n_instances
        # Scaling alone costs little more than reading, so a copy pays only if all of it can be kept.
        worth_keeping = len(self.transforms) > 1 or budget.fits(nbytes + 16 * SAMPLE_VALUES)
        return self._plan().persist(nbytes, reserve=16 * SAMPLE_VALUES) if worth_keeping else self._plan()

    def reduce(self, function: Callable[..., R], *args: Any, combine: Callable[[R, R], R] = add) -> R:
        """One pass over all the bags and known instances, as `Blocks.reduce`."""
        if self.complete:
            return function(self.sample, *args)
        result = self._blocks.reduce(function, *args, combine=combine, title="Training")
        return result if self.known is None else combine(result, function(self._known, *args))

    def gather(self, function: Callable[..., np.ndarray], *args: Any) -> np.ndarray:
        """One pass: a row for each bag, as `Blocks.gather`."""
        if self.complete:
            return function(self.sample, *args)[: len(self.bags)]
        return self._blocks.gather(function, *args, title="Training")
