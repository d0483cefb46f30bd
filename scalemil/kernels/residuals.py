"""Sums of residuals to a codebook, bag by bag: Fisher vectors, VLAD, and the statistics of EM and Lloyd.

With share p of an instance in component k and residual ``t = gain · (z - centre)``, a bag's raw code is

    soft:  [Σ p - n·prior  (K)]  [Σ p·t  (K × d)]  [Σ p·(t² - 1)  (K × d)]
    hard:  [Σ p - n·prior  (K)]  [Σ p·t  (K × d)]

The first group is written only where `out` is wide enough for it. Residuals are formed before they are
squared, and every running sum has a mean near zero, which keeps float32 accurate on large bags.
"""

import numpy as np

from scalemil.kernels.assignment import cheapest, costs_to_posteriors, fill_costs, pack_panels
from scalemil.kernels.jit import kernel
from scalemil.kernels.simd import LANES, aligned_zeros, load, padded, splat, spread, store
from scalemil.kernels.tiles import fill_tile, tile_rows

# Components whose sums are held in registers together.
_GROUP = 4


@kernel
def _padded_rows(matrix: np.ndarray) -> np.ndarray:
    n_rows, d = matrix.shape
    flat = aligned_zeros((n_rows + _GROUP) * padded(d))
    for row in range(n_rows):
        for j in range(d):
            flat[row * padded(d) + j] = matrix[row, j]
    return flat


@kernel
def _add_soft(
    tile: np.ndarray,
    shares: np.ndarray,
    start: int,
    stop: int,
    d: int,
    means: np.ndarray,
    gains: np.ndarray,
    real_lanes: np.ndarray,
    mass: np.ndarray,
    added: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add rows `start` to `stop` of a tile to `mass` and `sums`. `added` is scratch space."""
    stride, width, n_components = padded(d), padded(mass.size), mass.size
    second = n_components * d
    for k in range(0, width, LANES):
        total = splat(0)
        for row in range(start, stop):
            total = total + load(shares, row * width + k)
        store(added, k, total)
    for k in range(0, n_components, _GROUP):
        if added[k] + added[k + 1] + added[k + 2] + added[k + 3] == 0:
            continue
        for j in range(0, d, LANES):
            at = k * stride + j
            m0, m1 = load(means, at), load(means, at + stride)
            m2, m3 = load(means, at + 2 * stride), load(means, at + 3 * stride)
            s0 = s1 = s2 = s3 = q0 = q1 = q2 = q3 = splat(0)
            for row in range(start, stop):
                z, p = load(tile, row * stride + j), row * width + k
                t0, t1, t2, t3 = z - m0, z - m1, z - m2, z - m3
                u0, u1 = t0 * spread(shares, p), t1 * spread(shares, p + 1)
                u2, u3 = t2 * spread(shares, p + 2), t3 * spread(shares, p + 3)
                s0, s1, s2, s3 = s0 + u0, s1 + u1, s2 + u2, s3 + u3
                q0, q1, q2, q3 = q0 + u0 * t0, q1 + u1 * t1, q2 + u2 * t2, q3 + u3 * t3
            # Lanes past the last feature overlap the next component's sums, so they must add exactly zero.
            real = load(real_lanes, j)
            for member, s, q in ((k, s0, q0), (k + 1, s1, q1), (k + 2, s2, q2), (k + 3, s3, q3)):
                if member < n_components:
                    gain, to = load(gains, member * stride + j), member * d + j
                    store(sums, to, load(sums, to) + s * gain)
                    excess = q * gain * gain - spread(added, member) * real
                    store(sums, second + to, load(sums, second + to) + excess)
    for k in range(n_components):
        mass[k] += added[k]


@kernel
def _write_code(
    counts: np.ndarray, sums: np.ndarray, factors: np.ndarray, size: int, parts: int, out: np.ndarray
) -> None:
    """Write the sums times `factors`, and clear them.

    With no `parts` they are divided by `size`. Otherwise they become signed roots of unit length, which
    that many equal runs of `sums` share evenly. The counts go with the first run.
    """
    lead = np.uint64(counts.size)
    length = (np.uint64(out.size) - lead) // np.uint64(max(parts, 1))
    if not parts:
        for k in range(lead):
            out[k] = counts[k] * factors[k] / size
        for i in range(length):
            out[lead + i] = sums[i] * factors[lead + i] / np.float32(size)
            sums[i] = 0
    for part in range(parts):
        start, n_counts = np.uint64(part) * length, 0 if part else counts.size
        total = np.float32(1e-30)
        for k in range(n_counts):
            total += abs(counts[k]) * factors[k]
        for i in range(start, start + length):
            total += abs(sums[i]) * factors[lead + i]
        unit = np.float32(1) / (total * np.float32(parts))
        for k in range(n_counts):
            out[k] = np.copysign(np.sqrt(abs(counts[k]) * factors[k] * unit), counts[k])
        for i in range(start, start + length):
            out[lead + i] = np.copysign(np.sqrt(abs(sums[i]) * factors[lead + i] * unit), sums[i])
            sums[i] = 0


@kernel
def sum_residuals(
    raw: np.ndarray,
    itemsize: int,
    affine: np.ndarray,
    gains: np.ndarray,
    centres: np.ndarray,
    bias: np.ndarray,
    soft: bool,
    offsets: np.ndarray,
    priors: np.ndarray,
    factors: np.ndarray,
    parts: int,
    out: np.ndarray,
) -> None:
    """Write the code of each bag into its row of `out`."""
    n_components, d = centres.shape
    stride, rows = padded(d), tile_rows(d)
    narrow_affine = affine.astype(np.float32)
    panels, bias = pack_panels(gains, centres, bias)
    tile, costs, added = (
        aligned_zeros(rows * stride),
        aligned_zeros(rows * bias.size),
        aligned_zeros(bias.size),
    )
    means, row_gains = _padded_rows(centres), _padded_rows(gains)
    real_lanes = _padded_rows(np.ones((1, d), np.float32))
    n_sums = centres.size * (2 if soft else 1)
    sums, mass = aligned_zeros(n_sums), np.zeros(n_components)
    counts = np.zeros(out.shape[1] - n_sums, np.float32)
    bag = 0
    for first in range(0, offsets[-1], rows):
        n_rows = min(rows, offsets[-1] - first)
        fill_tile(raw, itemsize, first, n_rows, affine, narrow_affine, tile, stride)
        fill_costs(tile, n_rows, d, panels, bias, soft, costs)
        if soft:
            costs_to_posteriors(costs, n_rows, bias.size)
        stop = 0
        while stop < n_rows:
            start, stop = stop, min(n_rows, offsets[bag + 1] - first)
            if soft:
                _add_soft(tile, costs, start, stop, d, means, row_gains, real_lanes, mass, added, sums)
            else:
                for row in range(start, stop):
                    k = cheapest(costs, row, bias.size)
                    mass[k] += 1
                    for j in range(0, d, LANES):
                        residual = load(tile, row * stride + j) - load(means, k * stride + j)
                        store(sums, k * d + j, load(sums, k * d + j) + residual)
            if first + stop == offsets[bag + 1]:
                size = offsets[bag + 1] - offsets[bag]
                for k in range(counts.size):
                    counts[k] = mass[k] - size * priors[k]
                    mass[k] = 0
                _write_code(counts, sums, factors, size, parts, out[bag])
                bag += 1
