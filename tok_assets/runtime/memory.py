"""Hints to the garbage collector and to the allocators of glibc and Arrow."""

import ctypes
import gc
import sys

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def collect_seldom() -> None:
    """Run the collector seldom. Dagster's modules and a vocabulary are a million objects, and none is garbage."""
    gc.set_threshold(200_000, 20, 50)


def keep_freed_buffers() -> None:
    """Have the allocator reuse large buffers, since getting fresh pages for one costs as much as filling it."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 96 << 20)


def return_freed_memory() -> None:
    """Give freed memory back to the system. Compiling XLM-R leaves hundreds of megabytes of it."""
    if pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):  # Arrow has its own allocator.
        pool().release_unused()
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
