"""Which components of a codebook each instance of a tile belongs to.

A codebook reaches the kernels as `panels`: for each `LANES` components and each feature, a vector of
gains ``a`` and a vector ``b = a · centre``. The cost of component k is ``bias[k] + Σ (a·z - b)²``.
Squaring the residual costs the same as the expanded product, and does not cancel in float32.
"""

import numpy as np

from scalemil.kernels.jit import kernel
from scalemil.kernels.simd import (
    LANES,
    aligned_zeros,
    exp2,
    first_lane,
    lane_sum,
    lanes_at_most,
    least,
    load,
    minimum,
    padded,
    splat,
    spread,
    store,
)
from scalemil.kernels.tiles import ROW_GROUP, fill_tile, tile_rows

_HALF_LOG2_E = 0.5 / np.log(2)


@kernel
def pack_panels(gains: np.ndarray, centres: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay out (K, d) gains and centres for `fill_costs`. Padding components cost infinity."""
    n_components, d = centres.shape
    panels = aligned_zeros(2 * d * padded(n_components))
    padded_bias = np.full(padded(n_components), np.inf, np.float32)
    for k in range(n_components):
        padded_bias[k] = bias[k]
        for j in range(d):
            at = 2 * LANES * (k // LANES * d + j) + k % LANES
            panels[at] = gains[k, j]
            panels[at + LANES] = gains[k, j] * centres[k, j]
    return panels, padded_bias


@kernel
def fill_costs(
    tile: np.ndarray, n_rows: int, d: int, panels: np.ndarray, bias: np.ndarray, soft: bool, costs: np.ndarray
) -> None:
    """The cost of each component for each row. Unless `soft`, the gains are taken to be one."""
    stride, width = padded(d), bias.size
    for k in range(0, width, LANES):
        for row in range(0, n_rows, ROW_GROUP):
            c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = load(bias, k)
            for j in range(d):
                at = row * stride + j
                z0, z1 = spread(tile, at), spread(tile, at + stride)
                z2, z3 = spread(tile, at + 2 * stride), spread(tile, at + 3 * stride)
                z4, z5 = spread(tile, at + 4 * stride), spread(tile, at + 5 * stride)
                z6, z7 = spread(tile, at + 6 * stride), spread(tile, at + 7 * stride)
                b = load(panels, 2 * (k * d + j * LANES) + LANES)
                if soft:
                    a = load(panels, 2 * (k * d + j * LANES))
                    z0, z1, z2, z3 = b - z0 * a, b - z1 * a, b - z2 * a, b - z3 * a
                    z4, z5, z6, z7 = b - z4 * a, b - z5 * a, b - z6 * a, b - z7 * a
                else:
                    z0, z1, z2, z3 = b - z0, b - z1, b - z2, b - z3
                    z4, z5, z6, z7 = b - z4, b - z5, b - z6, b - z7
                c0, c1, c2, c3 = c0 + z0 * z0, c1 + z1 * z1, c2 + z2 * z2, c3 + z3 * z3
                c4, c5, c6, c7 = c4 + z4 * z4, c5 + z5 * z5, c6 + z6 * z6, c7 + z7 * z7
            at = row * width + k
            store(costs, at, c0)
            store(costs, at + width, c1)
            store(costs, at + 2 * width, c2)
            store(costs, at + 3 * width, c3)
            store(costs, at + 4 * width, c4)
            store(costs, at + 5 * width, c5)
            store(costs, at + 6 * width, c6)
            store(costs, at + 7 * width, c7)


@kernel
def _lowest_cost(costs: np.ndarray, start: int, width: int) -> float:
    lowest = splat(1e38)
    for k in range(0, width, LANES):
        lowest = minimum(load(costs, start + k), lowest)
    return least(lowest)


@kernel
def cheapest(costs: np.ndarray, row: int, width: int) -> int:
    """The first component with the lowest cost for `row`."""
    best = _lowest_cost(costs, row * width, width)
    for k in range(0, width, LANES):
        bits = lanes_at_most(load(costs, row * width + k), best)
        if bits != 0:
            return k + first_lane(bits)
    return 0


@kernel
def costs_to_posteriors(costs: np.ndarray, n_rows: int, width: int) -> None:
    """In place: ``exp(-cost / 2)``, scaled to sum to one in each row."""
    for start in range(0, n_rows * width, width):
        best, total = splat(_lowest_cost(costs, start, width)), splat(0)
        for at in range(start, start + width, LANES):
            share = exp2((best - load(costs, at)) * splat(_HALF_LOG2_E))
            store(costs, at, share)
            total = total + share
        unit = splat(np.float32(1) / max(lane_sum(total), np.float32(1)))
        for at in range(start, start + width, LANES):
            store(costs, at, load(costs, at) * unit)


@kernel
def memberships(
    raw: np.ndarray,
    itemsize: int,
    affine: np.ndarray,
    gains: np.ndarray,
    centres: np.ndarray,
    bias: np.ndarray,
    soft: bool,
    nearest: np.ndarray,
    posteriors: np.ndarray,
) -> None:
    """Fill the (N, K) `posteriors` if `soft`, else the (N,) `nearest` component."""
    d, rows = affine.shape[1], tile_rows(affine.shape[1])
    n_instances = raw.size // (itemsize * d)
    narrow_affine = affine.astype(np.float32)
    panels, bias = pack_panels(gains, centres, bias)
    tile, costs = aligned_zeros(rows * padded(d)), aligned_zeros(rows * bias.size)
    for first in range(0, n_instances, rows):
        n_rows = min(rows, n_instances - first)
        fill_tile(raw, itemsize, first, n_rows, affine, narrow_affine, tile, padded(d))
        fill_costs(tile, n_rows, d, panels, bias, soft, costs)
        if soft:
            costs_to_posteriors(costs, n_rows, bias.size)
        for row in range(n_rows):
            if soft:
                for k in range(posteriors.shape[1]):
                    posteriors[first + row, k] = costs[row * bias.size + k]
            else:
                nearest[first + row] = cheapest(costs, row, bias.size)
