"""Cutting bags into blocks of a bounded number of bytes."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from scalemil.bags.block import Block, offsets_of
from scalemil.bags.collection import Bags
from scalemil.engine import executor, settings, workers
from scalemil.engine.blocks import Blocks


def cut(costs: np.ndarray, limit: int) -> np.ndarray:
    """Edges of runs that cost at most `limit`, from cumulative `costs`. A larger item stands alone."""
    edges = [0]
    while edges[-1] < len(costs) - 1:
        reach = int(costs.searchsorted(costs[edges[-1]] + limit, side="right")) - 1
        edges.append(max(reach, edges[-1] + 1))
    return np.array(edges)


def plan_blocks(
    bags: Bags,
    *,
    per_bag: int = 0,
    per_instance: int = 0,
    columns: Mapping[str, np.ndarray] | None = None,
    in_order: bool = False,
) -> Blocks[Block]:
    """The blocks of `bags`, not yet read. The plan does not depend on the number of workers.

    Parameters
    ----------
    per_bag, per_instance : bytes that the work will allocate, beside the instances themselves.
    columns : per-bag arrays; each block gets its own rows of them.
    in_order : follow the order of `bags`. Otherwise blocks follow storage order, which reads a shuffled
        view as fast as a plain one.
    """
    workers.require_readable(bags)
    source, index = bags.source, bags.index
    ordered = in_order or bool((index[1:] >= index[:-1]).all())
    positions = np.arange(len(bags)) if ordered else np.argsort(index, kind="stable")
    # Kernels widen integers to floats; 8 more bytes are the row number that a gather needs.
    width = source.dtype.itemsize + (0 if source.dtype.kind == "f" else 8)
    row_bytes = source.n_features * width + per_instance + 8
    costs = offsets_of((bags.sizes if ordered else bags.sizes[positions]) * row_bytes + per_bag)
    if source.cuts is None:
        edges = cut(costs, settings.block_bytes())
    else:
        part = np.searchsorted(source.cuts, index[positions], side="right")
        allowed = np.concatenate([[0], np.flatnonzero(np.diff(part)) + 1, [len(bags)]])
        edges = allowed[cut(costs[allowed], settings.block_bytes())]
    loaders = [bags.loader(positions[start:stop], columns) for start, stop in pairwise(edges)]
    if executor.active_client():
        # Sizes are most of what the scheduler carries, and most fit a byte.
        narrow = np.min_scalar_type(bags.sizes.max())
        loaders = [replace(loader, sizes=loader.sizes.astype(narrow)) for loader in loaders]
    return Blocks.from_loaders(
        loaders,
        counts=np.diff(edges).tolist(),
        block_bytes=int(np.diff(costs[edges]).max()) + source.read_overhead,
        in_memory=source.in_memory,
        explain=bags.explain,
    )
