"""Reading bags into one array, a block at a time."""

from functools import partial

import numpy as np

from scalemil.bags.block import Block, as_slice, expand_ranges, offsets_of
from scalemil.bags.collection import Bags
from scalemil.bags.source import PackedSource
from scalemil.engine.blocks import unchanged
from scalemil.engine.planning import plan_blocks


def _copy_into(values: np.ndarray, offsets: np.ndarray, block: Block) -> None:
    values[as_slice(expand_ranges(offsets[block.positions], block.sizes))] = block.values


def packed_values(bags: Bags) -> np.ndarray:
    """All instances in order, checked. Unlike `Bags.load`, workers read them, and hold only a few blocks."""
    source = bags.source
    whole = isinstance(source, PackedSource) and np.array_equal(bags.index, range(len(source.sizes)))
    if whole and source.checked:
        return source.values  # type: ignore[attr-defined]
    values = np.empty((bags.n_instances, bags.n_features), bags.dtype)
    blocks, copy = plan_blocks(bags, per_instance=8), partial(_copy_into, values, offsets_of(bags.sizes))
    if blocks.client:
        for block in blocks.stream(unchanged, title="Reading"):
            copy(block)
    else:
        # Not `collect`: a journal could not replay the writing.
        for _ in blocks.stream(copy, title="Reading"):
            pass
    return values
