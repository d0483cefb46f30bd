"""Distances and kernels between bags in NumPy: a matrix product for each bag, on a thread a core."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from benchmarks.harness import CORES
from benchmarks.survey.shapes import Packed

_TILE_VALUES = 2**23
_blas = ThreadpoolController().select(user_api="blas")
#: Tiles of squared distances from some instances of one bag to all instances of others.
Tiles = Iterator[np.ndarray]


def squared(x: np.ndarray, z: np.ndarray, z_norms: np.ndarray | None = None) -> np.ndarray:
    between = (-2 * x) @ z.T
    between += np.einsum("ij,ij->i", z, z) if z_norms is None else z_norms
    between += np.einsum("ij,ij->i", x, x)[:, None]
    return between


def _matrix(a: Packed, b: Packed | None, row: Callable[[int, Tiles, np.ndarray], np.ndarray]) -> np.ndarray:
    """Row i is ``row(i, tiles, offsets of the other bags)``. Without `b`, one triangle is computed."""
    others, stopped = b or a, threading.Event()
    norms = np.einsum("ij,ij->i", others.values, others.values)
    out = np.zeros((len(a.sizes), len(others.sizes)), np.float32)

    def fill(at: int) -> None:
        first = 0 if b else at
        bag, start = a.values[a.offsets[at] : a.offsets[at + 1]], others.offsets[first]
        step = max(1, _TILE_VALUES // (len(norms) - start))
        tiles = (
            squared(bag[top : top + step], others.values[start:], norms[start:])
            for top in range(0, len(bag), step)
            if not stopped.is_set()
        )
        out[at, first:] = row(at, tiles, others.offsets[first:] - start)

    with _blas.limit(limits=1), ThreadPoolExecutor(CORES) as pool:
        try:
            list(pool.map(fill, range(len(out))))
        finally:
            stopped.set()
    return out if b else out + np.triu(out, 1).T


def _root(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(values, 0))


def minimal_hausdorff(a: Packed, b: Packed | None = None) -> np.ndarray:
    def row(_: int, tiles: Tiles, offsets: np.ndarray) -> np.ndarray:
        return _root(np.min([np.minimum.reduceat(tile.min(axis=0), offsets[:-1]) for tile in tiles], axis=0))

    return _matrix(a, b, row)


def average_hausdorff(a: Packed, b: Packed | None = None) -> np.ndarray:
    sizes = a.sizes

    def row(at: int, tiles: Tiles, offsets: np.ndarray) -> np.ndarray:
        outward, inward = 0, np.float32(np.inf)
        for tile in tiles:
            outward += _root(np.minimum.reduceat(tile, offsets[:-1], axis=1)).sum(axis=0)
            inward = np.minimum(inward, tile.min(axis=0))
        return (outward + np.add.reduceat(_root(inward), offsets[:-1])) / (sizes[at] + np.diff(offsets))

    return _matrix(a, b, row)


def set_sums(
    a: Packed, b: Packed | None, gamma: float, weights: list[np.ndarray] | None = None
) -> np.ndarray:
    """Sums of an RBF kernel over pairs of instances. `weights` are those of the instances of `a` and `b`."""
    left, right = weights or [np.ones(len(each.values), np.float32) for each in (a, b or a)]

    def row(at: int, tiles: Tiles, offsets: np.ndarray) -> np.ndarray:
        sums, top = 0, a.offsets[at]
        for tile in tiles:
            tile *= np.float32(-gamma)
            sums += left[top : top + len(tile)] @ np.exp(tile, out=tile)
            top += len(tile)
        return np.add.reduceat(sums * right[-offsets[-1] :], offsets[:-1])

    return _matrix(a, b, row)


def set_kernel(bags: Packed, gamma: float) -> np.ndarray:
    sums = set_sums(bags, None, gamma)
    lengths = np.sqrt(sums.diagonal())
    return sums / np.outer(lengths, lengths)


def nearest(bags: Packed, k: int) -> np.ndarray:
    """Each bag's `k` nearest others, in no order."""
    distances = minimal_hausdorff(bags)
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, k - 1)[:, :k]


def k_medoids(bags: Packed, k: int, sample_size: int = 2048) -> Packed:
    """From a sample as large as scalemil's, and one start."""
    sample = bags.between(0, min(sample_size, len(bags.sizes)))
    distances = average_hausdorff(sample)
    medoids, before = np.arange(min(k, len(distances))), None
    while not np.array_equal(medoids, before):
        before, groups = medoids.copy(), distances[:, medoids].argmin(axis=1)
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            medoids[group] = members[distances[np.ix_(members, members)].sum(axis=1).argmin()]
    arrays = sample.arrays()
    return Packed.of([arrays[at] for at in medoids])
