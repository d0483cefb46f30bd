"""Chunks of a store's per-instance arrays, read and written as plain files.

A chunk is whole rows of little-endian values and then their CRC-32C, exactly as zarr's ``bytes`` and
``crc32c`` codecs lay them out. Going to the file directly reads into the block with no copy, keeps zarr's
single event loop out of worker threads, and makes a missing chunk an error where zarr would give zeros.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import google_crc32c
import numpy as np

from scalemil.bags.block import expand_ranges
from scalemil.errors import StoreError

CHUNK_BYTES = 2 * 2**20


def _checksum(values: np.ndarray) -> bytes:
    return int(google_crc32c.value(values.reshape(-1).view(np.uint8))).to_bytes(4, "little")


@dataclass(frozen=True)
class ChunkedArray:
    folder: str
    chunk_shape: tuple[int, ...]
    dtype: np.dtype

    def path(self, number: int) -> Path:
        return Path(self.folder, "c", str(number), *"0" * (len(self.chunk_shape) - 1))

    def write_chunk(self, number: int, values: np.ndarray) -> None:
        if len(values) < self.chunk_shape[0]:
            padding = np.zeros((self.chunk_shape[0] - len(values), *self.chunk_shape[1:]), self.dtype)
            values = np.concatenate([values, padding])
        values = np.ascontiguousarray(values, self.dtype)
        self.path(number).parent.mkdir(parents=True, exist_ok=True)
        with self.path(number).open("wb") as file:
            file.write(values.data)
            file.write(_checksum(values))

    def read_chunk(self, number: int, out: np.ndarray) -> None:
        path = self.path(number)
        try:
            with path.open("rb") as file:
                file.readinto(out.reshape(-1).view(np.uint8).data)
                stored = file.read(5)
        except FileNotFoundError:
            raise StoreError(f"Chunk {path} is missing. Restore it, or convert the data again.") from None
        if stored != _checksum(out):
            raise StoreError(f"Chunk {path} is damaged. Restore it, or convert the data again.")

    def read(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Rising, disjoint ranges of rows, end to end."""
        height = self.chunk_shape[0]
        total = int(sizes.sum())
        if starts[-1] + sizes[-1] - starts[0] == total:
            first, skip = divmod(int(starts[0]), height)
            chunks = np.empty((-(-(skip + total) // height), *self.chunk_shape), self.dtype)
            for number, chunk in enumerate(chunks, first):
                self.read_chunk(number, chunk)
            rows = chunks.reshape(-1, *self.chunk_shape[1:])[skip : skip + total]
            # A small result must not keep whole chunks alive.
            return rows.copy() if 2 * rows.nbytes < chunks.nbytes else rows
        numbers, within = np.divmod(expand_ranges(starts, sizes), height)
        out = np.empty((total, *self.chunk_shape[1:]), self.dtype)
        chunk = np.empty(self.chunk_shape, self.dtype)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), total]):
            self.read_chunk(int(numbers[start]), chunk)
            chunk.take(within[start:stop], axis=0, out=out[start:stop], mode="clip")
        return out
