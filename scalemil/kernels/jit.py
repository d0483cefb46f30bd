"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Unlike fastmath=True, these flags keep NaN and infinity meaningful.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable."""
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
