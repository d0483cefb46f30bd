"""The arrays in one ``.h5``, ``.npy`` or ``.npz`` file. Nothing is unpickled."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from scalemil.errors import InputError

_DAMAGE = (OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)

_CHUNKS_AT_ONCE = 64

Shape = tuple[int, ...]


@contextmanager
def _reading(path: str) -> Iterator[str]:
    try:
        yield os.path.splitext(path)[1].lower()
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read ({error}). Write it again, or remove it.") from None


def _array_header(file: Any) -> tuple[Shape, np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        file
    )
    return shape, dtype


def array_shapes(path: str) -> dict[str, tuple[Shape, np.dtype]]:
    """The shape and type of each array in a file, with no values read."""
    with _reading(path) as suffix:
        if suffix == ".npy":
            # Mapping also finds a file that was cut short.
            array = np.load(path, mmap_mode="r")
            return {"features": (array.shape, array.dtype)}
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".npy")]
                return {name[:-4]: _array_header(archive.open(name)) for name in names}
        with h5py.File(path, "r") as file:
            arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
            return {name: (item.shape or (), item.dtype) for name, item in arrays.items()}


def _load_dataset(item: Any) -> np.ndarray:
    """HDF5 reads a row a chunk three times as fast with no cache and a few chunks at a time."""
    if not item.chunks or item.chunks[0] >= _CHUNKS_AT_ONCE:
        return item[()]
    values, step = np.empty(item.shape, item.dtype), _CHUNKS_AT_ONCE * item.chunks[0]
    for start in range(0, len(values), step):
        values[start : start + step] = item[start : start + step]
    return values


def load_array(path: str, name: str) -> np.ndarray:
    with _reading(path) as suffix:
        if suffix == ".npy":
            return np.load(path)
        if suffix == ".npz":
            with np.load(path) as archive:
                return archive[name]
        with h5py.File(path, "r", rdcc_nbytes=0) as file:
            return _load_dataset(file[name])
