"""Settings, kept in Dask's configuration under ``scalemil``."""

import threading
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from scalemil.errors import InputError

# Large enough that threads seldom wait for the GIL, and small enough for the last-level cache.
_BLOCK_BYTES = 16 * 2**20
#: What a worker's thread takes over from the driver for the length of a task.
of_driver = threading.local()


def config(
    *,
    workers: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
    block_size: int | str | None = None,
) -> AbstractContextManager[Any]:
    """Change how jobs run, inside a ``with`` block or, if called alone, from now on.

    Parameters
    ----------
    workers : threads to use when no ``distributed.Client`` is active. Default: one a core.
    memory : the most that this whole process may hold, such as ``"2GB"``. Default: what it holds now
        plus half of the memory that is available.
    progress : show progress bars on standard error. Default: only on a terminal.
    block_size : bytes in one unit of work, outputs included. Default: 16 MiB.
    """
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise InputError(f"workers must be a whole number of at least 1, not {workers!r}.")
    if isinstance(memory, str) and memory.replace(".", "", 1).isdigit() and float(memory) < 1e6:
        raise InputError(f"memory is {memory!r}, which would be bytes. Add a unit, as in '{memory}GB'.")
    chosen = {
        "workers": workers,
        "memory": _bytes("memory", memory),
        "progress": progress,
        "block-size": _bytes("block_size", block_size),
    }
    return dask.config.set({f"scalemil.{name}": value for name, value in chosen.items() if value is not None})


def _bytes(name: str, size: int | str | None) -> int | None:
    try:
        parsed = None if size is None else parse_bytes(size)
    except (ValueError, AttributeError):
        parsed = 0
    if parsed is not None and parsed < 1:
        raise InputError(f"{name} must be a size such as '512MB' or '2GB', not {size!r}.")
    return parsed


def workers() -> int:
    return int(dask.config.get("scalemil.workers", CPU_COUNT))


def memory() -> int | None:
    return _bytes("memory", dask.config.get("scalemil.memory", None))


def block_bytes() -> int:
    return getattr(of_driver, "block_bytes", None) or parse_bytes(
        dask.config.get("scalemil.block-size", _BLOCK_BYTES)
    )


def progress() -> bool | None:
    return dask.config.get("scalemil.progress", None)
