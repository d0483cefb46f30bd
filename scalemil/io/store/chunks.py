"""The bytes of one chunk, as zarr's ``bytes`` (or ``vlen-utf8``) and ``crc32c`` codecs lay them out."""

from typing import Any

import google_crc32c
import numpy as np

from scalemil.errors import InputError, StoreError
from scalemil.io.locations import Location

TEXT = np.dtype(object)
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
