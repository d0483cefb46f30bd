"""Local paths and fsspec URLs behind one interface."""

import glob
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import fsspec.core
from fsspec.implementations.local import LocalFileSystem

from scalemil.errors import InputError, ScalemilError, StoreError

_PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_SIGNS_OF_CHANGE = ("size", "mtime", "created", "ETag", "etag", "generation", "LastModified")


@dataclass(frozen=True)
class Location:
    """A file or folder. It pickles with its file system's settings, so a worker can use it."""

    fs: Any
    #: Absolute, and in the form that `fs` takes: with no protocol.
    path: str
    #: As the user spelled it, for messages.
    shown: str

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, posixpath.join(self.path, name), posixpath.join(self.shown, name))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(
            self.fs, posixpath.dirname(self.path), posixpath.dirname(self.shown.rstrip("/")) or "."
        )

    def local_path(self) -> Path:
        """For the formats that are read only from a disk; as the user spelled it, if that will do."""
        if not self.is_local:
            raise InputError(
                f"{self} is neither a store nor Parquet, and only those are read from a URL. Download it."
            )
        return Path(self.shown if Path(self.shown).exists() else self.path)

    def resolve(self) -> "Location":
        """With symbolic links followed."""
        return _local(os.path.realpath(self.path), self.shown) if self.is_local else self

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() == "file"

    def size(self) -> int:
        with self.reaching():
            return self.fs.size(self.path)

    def names(self) -> list[str]:
        """What a folder holds, sorted. A missing folder holds nothing."""
        with suppress(FileNotFoundError), self.reaching():
            found = {path.rstrip("/") for path in self.fs.ls(self.path, detail=False)}
            return sorted(map(posixpath.basename, found - {self.path}))
        return []

    def stamp(self) -> list[tuple[Any, ...]]:
        """Differs once this file, or any file in this folder that is not hidden, has changed."""
        with self.reaching():
            top = self.resolve().path
            files = self.fs.find(top, detail=True)
            return [
                (path, *map((self.fs.info(path) if info.get("islink") else info).get, _SIGNS_OF_CHANGE))
                for path, info in sorted(files.items())
                if "/." not in path[len(top) :]
            ]

    def open(self) -> BinaryIO:
        """For reading, with seeks."""
        with self.reaching():
            return open(self.path, "rb") if self.is_local else self.fs.open(self.path, "rb")

    def read_bytes(self) -> bytes:
        with self.reaching():
            return self.fs.cat_file(self.path)

    def write_bytes(self, *parts: Any, scratch: "Location | None" = None) -> None:
        """Replace the file at one stroke with `parts`, end to end. A local draft goes in `scratch`."""
        if not self.is_local:
            with self.reaching():
                return self.fs.pipe_file(self.path, b"".join(parts))
        with self.drafted(scratch) as file:
            file.writelines(parts)

    @contextmanager
    def drafted(self, scratch: "Location | None" = None) -> Iterator[BinaryIO]:
        """A file to write, which is synced and takes this local path if the ``with`` block ends well."""
        draft = f"{(scratch or self.parent).path}/.{uuid.uuid4().hex}.partial"
        try:
            # The writer gets a file of its own, because some close what they are given.
            with open(draft, "wb", buffering=0) as owner:
                with open(owner.fileno(), "wb", closefd=False) as file:
                    yield file
                if owner.tell():
                    os.fsync(owner.fileno())
            self.parent.make_folder()
            os.replace(draft, self.path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise

    def make_folder(self) -> None:
        """Object stores have no folders, and are not to be given a new bucket."""
        if self.is_local:
            os.makedirs(self.path, exist_ok=True)

    def remove(self) -> None:
        """Delete a file or a whole folder, if it is there."""
        with suppress(FileNotFoundError), self.reaching():
            # Remote file systems expand patterns.
            self.fs.rm(self.path if self.is_local else glob.escape(self.path), recursive=True)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Each remote file system has errors of its own for a refused or lost connection."""
        try:
            yield
        except (FileNotFoundError, FileExistsError, MemoryError, ScalemilError):
            raise
        except Exception as error:
            if self.is_local:
                raise
            raise StoreError(f"Cannot reach {self} ({error}). Check the address and credentials.") from None

    def _kind(self) -> str | None:
        with suppress(FileNotFoundError, NotADirectoryError), self.reaching():
            return self.fs.info(self.path)["type"]
        return None


def is_parquet(path: Any) -> bool:
    return str(path).lower().endswith(_PARQUET_SUFFIXES)


def _local(path: str, shown: str) -> Location:
    return Location(LocalFileSystem(), os.path.abspath(path).replace(os.sep, "/"), shown)


def locate(path: Any) -> Location:
    """A path or a URL such as ``s3://bucket/bags.zarr``. Credentials come from fsspec's own settings."""
    if isinstance(path, Location):
        return path
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"Expected a path or a URL but got {path!r:.60}.")
    text = os.fsdecode(path)
    if "://" not in text:
        return _local(os.path.expanduser(text), text)
    try:
        # A cached listing would hide what workers and other writers have done since.
        fs, inner = fsspec.core.url_to_fs(text, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        # fsspec's message names the package that the protocol needs.
        extra = ' In a clone of scalemil, run: pip install ".[s3]"' if "s3fs" in str(error) else ""
        raise InputError(f"Cannot open {text}: {str(error).rstrip('.')}.{extra}") from None
    return Location(fs, inner.rstrip("/"), text)
