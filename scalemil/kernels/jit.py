"""The one way that kernels are compiled."""

import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from scalemil.kernels.cache import folder_for

# Unlike fastmath=True, these flags keep NaN and infinity meaningful.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_lock = threading.Lock()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, without the GIL, and cache on disk if there is a private place."""
    with _lock:
        folder = folder_for(Path(inspect.getfile(function)))
        # numba has one setting for the process, which it reads as it wraps a function.
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            return numba.njit(cache=folder is not None, **_OPTIONS)(function)
        finally:
            numba.config.CACHE_DIR = usual
