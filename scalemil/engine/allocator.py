"""Undoing a setting with which Dask starts its workers."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The most that glibc would choose by itself.
_MMAP_BYTES = 32 * 2**20


@cache
def reuse_freed_memory() -> None:
    """Under Dask's ``MALLOC_TRIM_THRESHOLD_``, each block is mapped afresh and faulted in page by page."""
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_BYTES)
