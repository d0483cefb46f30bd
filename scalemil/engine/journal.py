"""Resuming a job: the results of its finished passes are kept, and replayed when it runs again.

The driver is deterministic, so the same job makes the same passes in the same order. An entry is named by a
digest of the job and of every pass up to its own, arguments included. A run that strays from the earlier one
therefore finds no entries, and computes.
"""

import hashlib
import os
import pickle
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import google_crc32c
import numpy as np

#: A quicker pass is not worth a file.
LEAST_SECONDS = 0.25
# Keeping a result may add a tenth to its pass, on a disk that writes 1 GB/s.
_BYTES_A_SECOND = 1e8
_this_thread = threading.local()


def digest(*things: Any) -> str:
    hashed = hashlib.sha256()
    pickler = cloudpickle.Pickler(
        SimpleNamespace(write=hashed.update), 5, buffer_callback=lambda buffer: hashed.update(buffer.raw())
    )
    # With no memo, the bytes depend on values alone, and not on which of them are one object.
    pickler.fast = True
    pickler.dump(things)
    return hashed.hexdigest()[:32]


class Journal:
    def __init__(self, folder: Path, key: str) -> None:
        self.folder, self.key = folder, key
        #: What was taken over from an earlier run, for the user.
        self.reused: list[str] = []
        self.passes_reused = 0
        self._trail: str | None = key

    def remember(self, identity: Any, compute: Callable[[], list[Any]]) -> list[Any]:
        """``compute()``, or what it gave when an earlier run came this way."""
        try:
            self._trail = self._trail and digest(self._trail, identity)
        except (pickle.PicklingError, TypeError, ValueError, RecursionError):
            self._trail = None
        if self._trail is None:
            return compute()
        entry = self.folder / f"{self.key}.{self._trail}"
        if self._is_ours() and (kept := _load(entry)) is not None:
            self.passes_reused += 1
            return kept
        start = time.perf_counter()
        result = compute()
        seconds = time.perf_counter() - start
        # A pass that returns nothing was made for its effects, which no replay would have.
        if seconds >= LEAST_SECONDS and any(item is not None for item in result):
            # The job matters more than its journal.
            with suppress(OSError, pickle.PicklingError, TypeError):
                self._keep(entry, result, seconds * _BYTES_A_SECOND + 2**20)
        return result

    def clear(self, but: str | None = None) -> None:
        if self._is_ours() and not (but and any(self.folder.glob(f"{but}.*"))):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _is_ours(self) -> bool:
        """Entries are pickles, so they are read only from a folder in which nobody else can write."""
        try:
            status = self.folder.lstat()
        except OSError:
            return False
        return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)

    def _keep(self, entry: Path, result: list[Any], most_bytes: float) -> None:
        buffers: list[pickle.PickleBuffer] = []
        parts: list[Any] = [
            pickle.dumps(result, 5, buffer_callback=buffers.append),
            *(buffer.raw() for buffer in buffers),
        ]
        if sum(map(len, parts)) > most_bytes:
            return
        self.folder.mkdir(0o700, exist_ok=True)
        if self._is_ours():
            with entry.open("wb") as file:
                file.write(f"{_check(parts)} {' '.join(str(len(part)) for part in parts)}\n".encode())
                file.writelines(parts)


def _check(parts: list[Any]) -> str:
    checksum = 0
    for part in parts:
        checksum = google_crc32c.extend(checksum, np.frombuffer(part, np.uint8))
    return str(checksum)


def _load(entry: Path) -> list[Any] | None:
    """None for an entry that is absent, or was cut short by the interruption."""
    with suppress(OSError, ValueError), entry.open("rb") as file:
        check, *sizes = file.readline().decode().split()
        if sum(map(int, sizes)) == entry.stat().st_size - file.tell():
            parts = [bytearray(int(size)) for size in sizes]
            for part in parts:
                file.readinto(part)
            if parts and _check(parts) == check:
                return pickle.loads(parts[0], buffers=parts[1:])
    return None


def active() -> Journal | None:
    return getattr(_this_thread, "journal", None)


@contextmanager
def opened(folder: Path, key: str) -> Iterator[Journal]:
    """Journal this thread's passes under `key`, which must change with the job's inputs and settings.

    The folder is removed when the job ends well.
    """
    outer, journal = active(), Journal(folder, key)
    journal.clear(but=key)
    _this_thread.journal = journal
    try:
        yield journal
        journal.clear()
    finally:
        _this_thread.journal = outer
