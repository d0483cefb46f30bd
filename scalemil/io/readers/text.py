"""Text files as stretches of whole UTF-8 lines, whatever their compression, encoding and line ends."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from scalemil.errors import InputError
from scalemil.io.readers.options import LONGEST_LINE, listed

HEAD_BYTES = 2**18
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise InputError(f"{path} holds {listed(names)}. Unpack it, and open the file or folder of bags.")
        return archive.open(names[0])


_UNPACKERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".lz4": pa.input_stream,
    ".zip": _only_member,
}


def inner_suffix(path: Path) -> str:
    """``.csv`` for ``data.CSV.gz``."""
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


def _count(data: bytes, byte: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


@dataclass(frozen=True)
class Stretch:
    """Whole lines, each ending in a line feed. `first` is the number of the first, from 1."""

    data: bytes
    first: int
    n_lines: int
    #: The number of each line in the file, if the lines were made from others.
    numbers: np.ndarray | None = None

    @property
    def lines(self) -> np.ndarray:
        return np.arange(self.first, self.first + self.n_lines) if self.numbers is None else self.numbers


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.name, self._encoding = path, str(path), encoding

    @property
    def size(self) -> int | None:
        """Bytes of text, if that is known without reading."""
        return None if self.path.suffix.lower() in _UNPACKERS else self.path.stat().st_size

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        unpack = _UNPACKERS.get(self.path.suffix.lower())
        try:
            with unpack(self.path) if unpack else self.path.open("rb") as file:
                yield file
        except _DAMAGE as error:
            raise InputError(f"Cannot read {self.name}: {error}. Is the file whole?") from None
        except UnicodeError:
            raise self.wrong_encoding() from None

    @cached_property
    def encoding(self) -> str:
        if self._encoding:
            return self._encoding
        with self._bytes() as file:
            head = file.read(HEAD_BYTES)
        # The cut must not fall inside a character.
        head = head.rstrip(bytes(range(128, 256))) if len(head) == HEAD_BYTES else head
        matches = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=100)
        found = [name for match in matches for name in match.could_be_from_charset]
        return next((name for name in _ENCODINGS if name in found), "utf_8")

    def wrong_encoding(self, line: int | None = None) -> InputError:
        place = f"{self.name}, line {line}," if line else self.name
        return InputError(f"{place} is not {self.encoding} text. Name its encoding, as in --encoding cp1252.")

    def decode(self, stretch: Stretch) -> str:
        try:
            return stretch.data.decode()
        except UnicodeDecodeError as error:
            raise self.wrong_encoding(stretch.first + stretch.data.count(b"\n", 0, error.start)) from None

    def stretches(self, size: int = HEAD_BYTES, *, skip: int = 0, quoted: bool = False) -> Iterator[Stretch]:
        """About `size` bytes at a time, after `skip` lines. If `quoted`, no cut falls in quotes."""
        line, held = 1, b""
        for data in self._whole_lines(size):
            if line == 1 and not held:
                data = data.removeprefix(b"\xef\xbb\xbf")
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if line <= skip:
                *skipped, data = data.split(b"\n", skip + 1 - line)
                line += len(skipped)
            data, held = held + data, b""
            if quoted and b'"' in data and _count(data, b'"') % 2 and len(data) < 2 * size:
                held = data
            elif data:
                yield (stretch := Stretch(data, line, _count(data, b"\n")))
                line += stretch.n_lines
        if held:
            yield Stretch(held, line, held.count(b"\n"))

    def _whole_lines(self, size: int) -> Iterator[bytes]:
        encoding, rest = self.encoding, b""
        with self._bytes() as file:
            stream = (
                file
                if encoding == "utf_8"
                else pa.transcoding_input_stream(pa.input_stream(file), encoding, "utf-8")
            )
            while more := stream.read(max(size, len(rest))):
                # A carriage return at the very end may be half of a Windows line end.
                end = (more.rfind(b"\n") + 1) or (more.rfind(b"\r", 0, -1) + 1)
                first_end = re.search(b"[\r\n]|$", more) if len(rest) + len(more) > LONGEST_LINE else None
                if first_end and len(rest) + first_end.start() > LONGEST_LINE:
                    raise InputError(
                        f"{self.name} has a line of over {LONGEST_LINE >> 20} MiB, which is the limit. "
                        "Write a row an instance, or use Parquet."
                    )
                if end:
                    yield b"".join((rest, memoryview(more)[:end]))
                    rest = more[end:]
                else:
                    rest += more
        # Old Windows tools end a file with Ctrl-Z.
        if rest := rest.rstrip(b"\x1a"):
            yield rest + b"\n"

    def lines(self, skip: int = 0) -> Iterator[tuple[int, str]]:
        """Each line, without its end, and its number."""
        for stretch in self.stretches(skip=skip):
            yield from enumerate(self.decode(stretch).split("\n")[:-1], stretch.first)

    @cached_property
    def head(self) -> list[str]:
        """The first lines: enough to tell the layout."""
        lines, size = [], 0
        for _, line in self.lines():
            if "\0" in line:
                raise InputError(
                    f"{self.name} is not a format that scalemil reads, or its --encoding is unusual."
                )
            lines.append(line)
            size += len(line)
            if len(lines) >= 1000 or (size > HEAD_BYTES and len(lines) >= 20) or size > 16 * HEAD_BYTES:
                break
        if not any(map(str.strip, lines)):
            raise InputError(f"{self.name} is empty.")
        return lines
