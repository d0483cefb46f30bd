"""The bytes of one chunk, as zarr's ``bytes`` (or ``vlen-utf8``) and ``crc32c`` codecs lay them out."""

from array import array
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np

from scalemil.errors import InputError, StoreError
from scalemil.io.locations import Location

TEXT = np.dtype(object)
#: A sparse read takes a chunk in slices of about this size.
SLICE_BYTES = 2**14
_REMEDY = "Restore it, or convert the data again."


def missing(chunk: Location) -> StoreError:
    return StoreError(f"Chunk {chunk} is missing. {_REMEDY}")


def damaged(chunk: Location) -> StoreError:
    return StoreError(f"Chunk {chunk} is damaged. {_REMEDY}")


def codecs_for(dtype: np.dtype) -> list[dict[str, Any]]:
    text = {"name": "vlen-utf8", "configuration": {}}
    return [
        text if dtype == TEXT else {"name": "bytes", "configuration": {"endian": "little"}},
        {"name": "crc32c"},
    ]


def _bytes_of(values: np.ndarray) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _checksum(data: Any) -> bytes:
    return int(google_crc32c.value(np.frombuffer(data, np.uint8))).to_bytes(4, "little")


def encode(values: np.ndarray, dtype: np.dtype) -> tuple[Any, bytes]:
    values = np.ascontiguousarray(values, dtype)
    if dtype == TEXT:
        from numcodecs import VLenUTF8

        try:
            data = VLenUTF8().encode(values.reshape(-1))
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!r} is not valid Unicode, so it cannot be stored.") from None
    else:
        data = _bytes_of(values)
    return data, _checksum(data)


def decode(chunk: Location, stored: bytes, out: np.ndarray) -> None:
    data = memoryview(stored)[:-4]
    if len(stored) <= 4 or stored[-4:] != _checksum(data):
        raise damaged(chunk)
    if out.dtype == TEXT:
        from numcodecs import VLenUTF8

        values = VLenUTF8().decode(data)
    else:
        values = np.frombuffer(data, out.dtype, len(data) // out.itemsize)
    if values.size != out.size:
        raise damaged(chunk)
    out[...] = values.reshape(out.shape)


def fetch(chunks: list[Location]) -> list[bytes]:
    """The requests to an object store overlap."""
    whole = [None] * len(chunks)
    fetched = chunks[0].fs.cat_ranges([chunk.path for chunk in chunks], whole, whole, on_error="return")
    for chunk, result in zip(chunks, fetched, strict=True):
        if isinstance(result, FileNotFoundError):
            raise missing(chunk)
        if isinstance(result, Exception):
            with chunk.reaching():
                raise result
    return fetched


def read_into(chunks: list[Location], out: np.ndarray) -> None:
    """Fill each item of `out` from its chunk. Local numbers go straight there, with no copy."""
    if out.dtype == TEXT or not chunks[0].is_local:
        for chunk, stored, rows in zip(chunks, fetch(chunks), out, strict=True):
            decode(chunk, stored, rows)
        return
    for chunk, rows in zip(chunks, out, strict=True):
        try:
            with chunk.open() as file:
                file.readinto(_bytes_of(rows))  # type: ignore[attr-defined]
                stored = file.read(5)
        except FileNotFoundError:
            raise missing(chunk) from None
        if stored != _checksum(_bytes_of(rows)):
            raise damaged(chunk)


@lru_cache(maxsize=2**15)
def _running_checksums(path: str, step: int, identity: Any) -> Any:
    """The checksum of a chunk's first 0, `step`, 2 `step`, ... bytes; or None if the chunk is damaged."""
    stored, sums = np.fromfile(path, np.uint8), array("L", [0])
    data = stored[:-4]
    for start in range(0, len(data), step):
        sums.append(google_crc32c.extend(sums[-1], data[start : start + step]))
    return sums if stored[-4:].tobytes() == sums[-1].to_bytes(4, "little") else None


def read_slices(path: str, numbers: list[int], height: int, out: np.ndarray, identity: Any) -> bool:
    """Fill some slices of `height` rows of `out` from a local chunk. False if they cannot be vouched for.

    A chunk has one checksum, so the first time all of it is read. After that, each slice is checked against
    the running checksums at its two ends.
    """
    data, step = out.reshape(-1).view(np.uint8), height * out.strides[0]
    try:
        sums = _running_checksums(path, step, identity)
        if sums is None or len(sums) != 1 + -(-len(data) // step):
            return False
        with open(path, "rb", buffering=0) as file:
            for number in numbers:
                part = data[number * step : (number + 1) * step]
                file.seek(number * step)
                if (
                    file.readinto(part.data) != len(part)
                    or google_crc32c.extend(sums[number], part) != sums[number + 1]
                ):
                    return False
    except FileNotFoundError:
        return False
    return True
