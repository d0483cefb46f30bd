"""Sums of residuals to a codebook, bag by bag: Fisher vectors, VLAD, and the statistics of EM and Lloyd.

With share p of an instance in component k and residual ``t = a·z - b``, a bag's raw code is

    soft:  [Σ p - n·prior  (K)]  [Σ p·t  (K × d)]  [Σ p·(t² - 1)  (K × d)]
    hard:  [Σ p - n·prior  (K)]  [Σ p·t  (K × d)]

The first group is written only where `out` is wide enough for it. Every sum has a mean near zero, which
keeps float32 accurate on large bags. Instances are added in order, so a bag's code does not depend on the
bags beside it.
"""

import numpy as np

from scalemil.kernels.assignment import fill_costs, list_members, pack_panels, tile_workspace
from scalemil.kernels.jit import kernel
from scalemil.kernels.simd import LANES, aligned_zeros, load, padded, spread, store
from scalemil.kernels.tiles import fill_tile, tile_rows


@kernel
def _padded_rows(matrix: np.ndarray) -> np.ndarray:
    n_rows, d = matrix.shape
    flat = aligned_zeros(n_rows * padded(d))
    for row in range(n_rows):
        for j in range(d):
            flat[row * padded(d) + j] = matrix[row, j]
    return flat


@kernel
def _write_code(
    counts: np.ndarray, sums: np.ndarray, factors: np.ndarray, size: int, normalize: bool, out: np.ndarray
) -> None:
    """Scale by `factors`; then divide by `size`, or take signed roots of unit length. Clears `sums`."""
    lead = np.uint64(counts.size)
    length = np.uint64(out.size) - lead
    if not normalize:
        for k in range(lead):
            out[k] = counts[k] * factors[k] / size
        for i in range(length):
            out[lead + i] = sums[i] * factors[lead + i] / np.float32(size)
            sums[i] = 0
        return
    total = np.float32(1e-30)
    for k in range(lead):
        total += abs(counts[k]) * factors[k]
    for i in range(length):
        total += abs(sums[i]) * factors[lead + i]
    unit = np.float32(1) / total
    for k in range(lead):
        out[k] = np.copysign(np.sqrt(abs(counts[k]) * factors[k] * unit), counts[k])
    for i in range(length):
        out[lead + i] = np.copysign(np.sqrt(abs(sums[i]) * factors[lead + i] * unit), sums[i])
        sums[i] = 0


@kernel
def sum_residuals(
    raw: np.ndarray,
    itemsize: int,
    affine: np.ndarray,
    gains: np.ndarray,
    targets: np.ndarray,
    bias: np.ndarray,
    soft: bool,
    offsets: np.ndarray,
    priors: np.ndarray,
    factors: np.ndarray,
    normalize: bool,
    out: np.ndarray,
) -> None:
    """Write the code of each bag into its row of `out`."""
    n_components, d = targets.shape
    stride, second = padded(d), n_components * d
    narrow_affine = affine.astype(np.float32)
    panels, bias = pack_panels(gains, targets, bias)
    tile, costs, starts, components, shares = tile_workspace(d, bias.size)
    row_gains, row_targets = _padded_rows(gains), _padded_rows(targets)
    # Lanes past the last feature overlap the next component's sums, so they must add exactly zero.
    real_lanes = _padded_rows(np.ones((1, d), np.float32))
    n_sums = 2 * second if soft else second
    sums, mass = aligned_zeros(n_sums), np.zeros(n_components)
    counts = np.zeros(out.shape[1] - n_sums, np.float32)
    bag = 0
    for first in range(0, offsets[-1], tile_rows(d)):
        n_rows = min(tile_rows(d), offsets[-1] - first)
        fill_tile(raw, itemsize, first, n_rows, affine, narrow_affine, tile, stride)
        fill_costs(tile, n_rows, d, panels, bias, soft, costs)
        list_members(costs, n_rows, bias.size, soft, starts, components, shares)
        for row in range(n_rows):
            for member in range(starts[row], starts[row + 1]):
                k, share = components[member], spread(shares, member)
                mass[k] += shares[member]
                for j in range(0, d, LANES):
                    at, z, b = k * d + j, load(tile, row * stride + j), load(row_targets, k * stride + j)
                    if soft:
                        t = z * load(row_gains, k * stride + j) - b
                        store(sums, at, load(sums, at) + share * t)
                        excess = t * t - load(real_lanes, j)
                        store(sums, second + at, load(sums, second + at) + share * excess)
                    else:
                        store(sums, at, load(sums, at) + (z - b))
            if first + row + 1 == offsets[bag + 1]:
                size = offsets[bag + 1] - offsets[bag]
                for k in range(counts.size):
                    counts[k] = mass[k] - size * priors[k]
                    mass[k] = 0
                _write_code(counts, sums, factors, size, normalize, out[bag])
                bag += 1
