"""Reductions over the instances of each bag."""

import numpy as np

from scalemil.kernels.jit import kernel
from scalemil.kernels.tiles import fill_tile, tile_rows

POOLINGS = ("mean", "max", "min")


@kernel
def pool(
    raw: np.ndarray,
    itemsize: int,
    affine: np.ndarray,
    offsets: np.ndarray,
    kinds: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write, side by side, the statistics of each bag that `kinds` lists as positions in `POOLINGS`."""
    d = np.uint64(affine.shape[1])
    rows = tile_rows(affine.shape[1])
    narrow_affine = affine.astype(np.float32)
    tile = np.empty(rows * affine.shape[1], np.float32)
    total, high, low = np.zeros(d), np.full(d, -np.inf, np.float32), np.full(d, np.inf, np.float32)
    bag = 0
    for first in range(0, offsets[-1], rows):
        n_rows = min(rows, offsets[-1] - first)
        fill_tile(raw, itemsize, first, n_rows, affine, narrow_affine, tile, affine.shape[1])
        for row in range(n_rows):
            start = np.uint64(row) * d
            for j in range(d):
                z = tile[start + j]
                total[j] += z
                high[j] = max(high[j], z)
                low[j] = min(low[j], z)
            if first + row + 1 == offsets[bag + 1]:
                share = 1 / (offsets[bag + 1] - offsets[bag])
                for slot in range(kinds.size):
                    kind, start = kinds[slot], np.uint64(slot) * d
                    for j in range(d):
                        mean = np.float32(total[j] * share)
                        out[bag, start + j] = mean if kind == 0 else high[j] if kind == 1 else low[j]
                for j in range(d):
                    total[j], high[j], low[j] = 0, -np.inf, np.inf
                bag += 1
