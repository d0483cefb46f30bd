"""Many fits on the same bags: reading them once, and running the fits side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from scalemil.bags.block import Block, expand_ranges
from scalemil.bags.collection import Bags
from scalemil.bags.source import PackedSource
from scalemil.engine import budget, executor
from scalemil.engine.planning import plan_blocks
from scalemil.engine.progress import progress_bar

# Up to this size a pass has too few blocks to keep the workers busy, so whole fits become the tasks.
_SMALL_BYTES = 32 * 2**20
# What one such fit is allowed beside the bags.
_FIT_BYTES = 256 * 2**20


def _copy_into(values: np.ndarray, offsets: np.ndarray, block: Block) -> None:
    values[expand_ranges(offsets[block.positions], block.sizes)] = block.values


def read_once(bags: Bags) -> Bags:
    """The instances in memory, if they take at most half of what the budget has left; else `bags` itself.

    A cluster's workers read large data for themselves. Per-instance columns are not copied.
    """
    packed = isinstance(bags.source, PackedSource)
    if (
        packed
        or not budget.fits(2 * bags.nbytes)
        or (bags.nbytes > _SMALL_BYTES and executor.active_client())
    ):
        return bags
    source = PackedSource(np.empty((bags.n_instances, bags.n_features), bags.dtype), bags.sizes)
    blocks = plan_blocks(bags, per_instance=8)
    if blocks.client:
        for block in blocks.stream(lambda block: block, title="Reading"):
            _copy_into(source.values, source.offsets, block)
    else:
        blocks.collect(partial(_copy_into, source.values, source.offsets), title="Reading")
    source.values.flags.writeable = False
    source.checked, source.name, source.feature_names = True, bags.source.name, bags.feature_names
    source.ids, source.labels, source.groups = bags.given_ids, bags.labels, bags.groups
    source.label_names = bags.label_names
    return Bags(source)


def run_fits(fit: Callable[[Any], Any], jobs: Sequence[Any], bags: Bags, title: str) -> list[Any]:
    """``[fit(job) for job in jobs]``. On small `bags` each is a task; else they take turns at the workers."""
    if bags.source.in_memory and bags.nbytes <= _SMALL_BYTES and budget.fits(2 * _FIT_BYTES):
        return executor.run(fit, jobs, title=title, unit="fits", task_bytes=_FIT_BYTES)
    results = []
    with progress_bar(title, len(jobs), "fits") as advance:
        for job in jobs:
            results.append(fit(job))
            advance(1)
    return results
