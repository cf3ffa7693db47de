"""Hints to the system about which bytes to cache and when to write them. They change speed, and never a result."""

import ctypes
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tok_assets.runtime.files import descriptor

LOAD_BYTES = 64 << 20  # The most that one call loads.
N_PROBES = 16  # If this many scattered ranges are cached, the others are taken to be cached too.

Range = tuple[Path, int, int]  # A file, an offset and a number of bytes.

_LIBC = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2


def start_writing(fd: int, offset: int, n_bytes: int) -> None:
    """Send a written range on its way to the disk, so that a later sync has little left to do.

    This does not wait, and leaves any write error for that sync to report. Only Linux has the call.
    """
    if hasattr(_LIBC, "sync_file_range"):
        _LIBC.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(n_bytes), _SYNC_FILE_RANGE_WRITE)


def release_cache(fd: int, offset: int, n_bytes: int) -> None:
    """Say that a range will not be needed soon.

    Dirty pages start on their way to the disk, which hides most of a later sync. Clean pages are
    freed for the next write: on a virtual machine, a recycled page costs a sixth of a fresh one.
    """
    _advise(fd, offset, n_bytes, "POSIX_FADV_DONTNEED")


def release(ranges: Iterable[Range]) -> None:
    for path, offset, n_bytes in ranges:
        with descriptor(path) as fd:
            release_cache(fd, offset, n_bytes)


def prefetch(fd: int, offset: int, n_bytes: int) -> None:
    """Have a short range read in the background."""
    _advise(fd, offset, n_bytes, "POSIX_FADV_WILLNEED")


def load_meanwhile(ranges: list[Range]) -> None:
    """Load a task's input in a thread, so that the task need not wait for the disk if the page cache lacks it."""
    threading.Thread(target=_load, args=[ranges], daemon=True).start()


def load_whole(sizes: dict[Path, int]) -> None:
    """Load these files, if memory has room for them. A disk is several times as fast in order as at random."""
    if sum(sizes.values()) <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        _load((path, offset, LOAD_BYTES) for path, size in sizes.items() for offset in range(0, size, LOAD_BYTES))


def read_scattered(fds: list[int], offsets: list[int], n_bytes: list[int]) -> bytearray:
    """Read ranges of files, end to end. Uncached ones are all asked for first, since a disk serves many at once."""
    if len(fds) > 1 and not all(map(is_cached, fds[:N_PROBES], offsets)):
        for fd, offset, size in zip(fds, offsets, n_bytes, strict=True):
            prefetch(fd, offset, size)
    return bytearray().join(map(os.pread, fds, n_bytes, offsets))


def is_cached(fd: int, offset: int) -> bool:
    """Whether this byte is in the page cache. Only Linux can tell; elsewhere the answer is yes."""
    try:
        os.preadv(fd, [bytearray(1)], offset, getattr(os, "RWF_NOWAIT", 0))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _load(ranges: Iterable[Range]) -> None:
    """Bring long ranges into the page cache, without a copy. `prefetch` takes small pages, at twice the cost."""
    for path, offset, n_bytes in ranges:
        with suppress(OSError), descriptor(path) as fd, descriptor(os.devnull, os.O_WRONLY) as nowhere:
            os.sendfile(nowhere, fd, offset, min(n_bytes, LOAD_BYTES))


def _advise(fd: int, offset: int, n_bytes: int, advice: str) -> None:
    if n_bytes and hasattr(os, advice):  # To the system, 0 bytes would mean the rest of the file.
        with suppress(OSError):
            os.posix_fadvise(fd, offset, n_bytes, getattr(os, advice))
