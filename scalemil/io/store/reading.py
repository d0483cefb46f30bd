"""A store as a source of bags."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from scalemil.bags.block import as_slice
from scalemil.bags.source import Reader, Source
from scalemil.errors import StoreError
from scalemil.io.store.chunks import CHUNK_BYTES, ChunkedArray

FORMAT_VERSION = 1


def is_store(path: Path) -> bool:
    marker = path / "zarr.json"
    return marker.is_file() and b'"scalemil"' in marker.read_bytes()


class StoreSource(Source):
    read_overhead = 2 * CHUNK_BYTES

    def __init__(self, path: Path) -> None:
        if not is_store(path):
            raise StoreError(f"{path} is not a scalemil store. Make one with `scalemil convert`.")
        self.name = str(path)
        self._path = path.resolve()
        self._group = zarr.open_group(self._path, mode="r")
        record = self._group.attrs["scalemil"]
        if record["format"] > FORMAT_VERSION:
            raise StoreError(f"{path} has store format {record['format']}. Upgrade scalemil to read it.")
        self.feature_names = record.get("feature_names")
        self.instance_columns = tuple(record.get("instance_columns", ()))
        self.offsets = self._group["offsets"][:]
        self.sizes = np.diff(self.offsets)
        self._instances = self._chunked("instances")
        self.n_features, self.dtype = self._instances.chunk_shape[1], self._instances.dtype

    @cached_property
    def ids(self) -> np.ndarray | None:
        return self._group["ids"][:] if "ids" in self._group else None

    @cached_property
    def labels(self) -> np.ndarray | None:
        return self._per_bag("labels")

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self._per_bag("groups")

    def reader(self, index: np.ndarray) -> Reader:
        return self._reader(self._instances, index)

    def column_reader(self, name: str, index: np.ndarray) -> Reader:
        return self._reader(self._chunked(f"instance_columns/{name}"), index)

    def _reader(self, array: ChunkedArray, index: np.ndarray) -> Reader:
        run = as_slice(index)
        if isinstance(run, slice):
            start, stop = self.offsets[run.start], self.offsets[run.stop]
            return partial(array.read, np.array([start]), np.array([stop - start]))
        return partial(array.read, self.offsets[index], self.sizes[index])

    def _chunked(self, name: str) -> ChunkedArray:
        array = self._group[name]
        return ChunkedArray(str(self._path / name), array.chunks, np.dtype(array.dtype))

    def _per_bag(self, name: str) -> Any:
        if name not in self._group:
            return None
        values = self._group[name][:]
        return values.astype(object) if values.dtype.kind == "T" else values
