"""One writer at a time. Neither kind of lock outlives a killed process for long."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import locket
import psutil

from scalemil.errors import StoreError
from scalemil.io.locations import Location

LEASE = ".scalemil-lease"
_LEASE_SECONDS = 120


def lock(store: Location) -> AbstractContextManager[Callable[[], None]]:
    """Yields a function that raises an error if the lock has been lost."""
    return _file_lock(store) if store.is_local else _lease(store)


def _taken(store: Location, more: str = "") -> StoreError:
    return StoreError(f"Another writer is writing {store}. Wait until it has finished{more}.")


@contextmanager
def _file_lock(store: Location) -> Iterator[Callable[[], None]]:
    path = (store.parent / f".{store.name}.lock").path
    held = locket.lock_file(path, timeout=0)
    with open(path, "ab") as opened:
        try:
            held.acquire()
        except locket.LockError:
            raise _taken(store) from None
        try:
            # The holder deletes the file as it leaves, and a lock on a deleted file would exclude nobody.
            if not (os.path.exists(path) and os.path.samestat(os.fstat(opened.fileno()), os.stat(path))):
                raise _taken(store)
            try:
                yield lambda: None
            finally:
                with suppress(OSError):
                    os.unlink(path)
        finally:
            held.release()


def _host() -> str:
    """Containers may share a host name and not their process ids."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.readlink(namespace) if os.path.exists(namespace) else ''}"


@contextmanager
def _lease(store: Location) -> Iterator[Callable[[], None]]:
    """Object stores have no locks, so a file made by a conditional put is renewed while we live."""
    file, token, finished = store / LEASE, uuid.uuid4().hex, threading.Event()

    def claim() -> bytes:
        terms = {"token": token, "host": _host(), "pid": os.getpid(), "until": time.time() + _LEASE_SECONDS}
        return json.dumps(terms).encode()

    def holder() -> dict:
        with suppress(FileNotFoundError):
            return json.loads(file.read_bytes())
        return {}

    def confirm() -> None:
        if holder().get("token") != token:
            raise _taken(store)

    def renew() -> None:
        while not finished.wait(_LEASE_SECONDS / 6):
            with suppress(StoreError):
                confirm()
                file.write_bytes(claim())

    if other := holder():
        dead = other["host"] == _host() and not psutil.pid_exists(other["pid"])
        if not dead and other["until"] > time.time():
            raise _taken(store, f", or for {_LEASE_SECONDS} s if it was killed")
        file.remove()
    try:
        with store.reaching():
            file.fs.pipe_file(file.path, claim(), mode="create")
    except FileExistsError:
        raise _taken(store) from None
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield confirm
    finally:
        finished.set()
        renewing.join()
        with suppress(StoreError):
            confirm()
            file.remove()
