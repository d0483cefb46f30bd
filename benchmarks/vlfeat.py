"""VLFeat at its best: called bag by bag from a compiled loop, on every core. Needs libvlfeat1."""

import ctypes
import ctypes.util
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import faiss
import numba
import numpy as np

from benchmarks.harness import CORES

_FLOAT32, _ROOT_AND_L2 = 1, 3
_pointer, _size, _int = ctypes.c_size_t, ctypes.c_uint64, ctypes.c_int
_library = ctypes.CDLL(ctypes.util.find_library("vl") or "libvl.so.1")
_library.vl_set_num_threads(_size(1))
_fisher, _vlad = _library.vl_fisher_encode, _library.vl_vlad_encode
_fisher.argtypes = [_pointer, _int, _pointer, _size, _size, _pointer, _pointer, _pointer, _size, _int]
_vlad.argtypes = [_pointer, _int, _pointer, _size, _size, _pointer, _size, _pointer, _int]
_fisher.restype, _vlad.restype = _size, None
_VLAD_ROOT = 2


@numba.njit(nogil=True)
def _fisher_loop(values, offsets, means, variances, weights, out):
    k, d = means.shape
    for bag in range(len(out)):
        data, n = values[offsets[bag]].ctypes.data, offsets[bag + 1] - offsets[bag]
        mixture = means.ctypes.data, variances.ctypes.data, weights.ctypes.data
        _fisher(
            out[bag].ctypes.data, _FLOAT32, mixture[0], d, k, mixture[1], mixture[2], data, n, _ROOT_AND_L2
        )


@numba.njit(nogil=True)
def _vlad_loop(values, offsets, means, assignments, out):
    k, d = means.shape
    for bag in range(len(out)):
        first, n = offsets[bag], offsets[bag + 1] - offsets[bag]
        data, chosen = values[first].ctypes.data, assignments[first].ctypes.data
        _vlad(out[bag].ctypes.data, _FLOAT32, means.ctypes.data, d, k, data, n, chosen, _VLAD_ROOT)


def in_parallel(
    values: np.ndarray, offsets: np.ndarray, width: int, encode: Callable[..., None]
) -> np.ndarray:
    """Calls ``encode(float32 values, offsets, out)`` on runs of bags."""
    out = np.empty((len(offsets) - 1, width), np.float32)

    def run(span: tuple[int, int]) -> None:
        part = offsets[span[0] : span[1] + 1]
        encode(values[part[0] : part[-1]].astype(np.float32, copy=False), part - part[0], out[slice(*span)])

    n_runs = min(len(out), max(4 * CORES, values.size // 2**21))
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(run, pairwise(np.linspace(0, len(out), n_runs + 1).astype(int))))
    return out


def fisher(values: np.ndarray, offsets: np.ndarray, *mixture: np.ndarray) -> np.ndarray:
    """`mixture` is means, variances and weights."""
    means, variances, weights = (np.ascontiguousarray(part, np.float32) for part in mixture)
    return in_parallel(
        values,
        offsets,
        2 * means.size,
        lambda x, at, out: _fisher_loop(x, at, means, variances, weights, out),
    )


def vlad(values: np.ndarray, offsets: np.ndarray, means: np.ndarray) -> np.ndarray:
    means = np.ascontiguousarray(means, np.float32)
    index = faiss.IndexFlatL2(means.shape[1])
    index.add(means)

    def encode(x: np.ndarray, at: np.ndarray, out: np.ndarray) -> None:
        faiss.omp_set_num_threads(1)
        _vlad_loop(x, at, means, np.eye(len(means), dtype=np.float32)[index.search(x, 1)[1][:, 0]], out)

    return in_parallel(values, offsets, means.size, encode)
