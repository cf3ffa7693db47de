"""File plumbing shared by every writer: atomic replacement, positioned I/O and the page cache."""

import ctypes
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

LOAD_BYTES = 64 << 20  # The most that one `load` takes.

Range = tuple[Path, int, int]  # A file, an offset and a number of bytes.

_LIBC = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2


def publish(targets: Mapping[Path, Path], *, is_cache: bool = False) -> None:
    """Move finished files to their targets, so that they are there and whole even if the power fails next.

    With `is_cache`, a power cut may bring the earlier file back instead, which saves a sync.
    """
    folders = {target.parent for target in targets.values()}
    for folder in folders:
        make_folder(folder)
    for temporary, target in targets.items():
        sync(temporary)
        temporary.replace(target)
    for folder in () if is_cache else folders:
        sync(folder)


@contextmanager
def atomic(target: Path, *, is_cache: bool = False) -> Iterator[Path]:
    """Yield a path beside `target` to write to; it becomes `target` on success and is removed on failure.

    The name is fixed, so what a killed process leaves is replaced by the next attempt.
    """
    make_folder(target.parent)
    temporary = target.with_name(f".{target.name}.partial")
    try:
        yield temporary
        publish({temporary: target}, is_cache=is_cache)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def make_folder(folder: Path) -> None:
    if not folder.is_dir():  # `mkdir` would wait for whoever is writing to the folder above.
        folder.mkdir(parents=True, exist_ok=True)


def random_name() -> str:
    return os.urandom(8).hex()


@contextmanager
def descriptor(path: str | Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags, 0o666)
    try:
        yield fd
    finally:
        os.close(fd)


def read_at(fd: int, offset: int, n_bytes: int) -> bytes:
    """Read `n_bytes`, or fewer only if the file ends early."""
    data = os.pread(fd, n_bytes, offset)
    while len(data) < n_bytes and (more := os.pread(fd, n_bytes - len(data), offset + len(data))):
        data += more
    return data


def write_at(fd: int, data: Any, offset: int) -> None:
    """Write all of a contiguous buffer."""
    view = memoryview(data)
    if view.nbytes:
        view = view.cast("B")
    while view.nbytes:
        n_bytes = os.pwrite(fd, view, offset)
        view, offset = view[n_bytes:], offset + n_bytes


def start_writing(fd: int, offset: int = 0, n_bytes: int = 0) -> None:
    """Send a written range (by default the file) on its way to the disk, so that a later sync has little left to do.

    This does not wait, and leaves any write error for that sync to report. Only Linux has the call.
    """
    if hasattr(_LIBC, "sync_file_range"):
        _LIBC.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(n_bytes), _SYNC_FILE_RANGE_WRITE)


def release_cache(fd: int, offset: int = 0, n_bytes: int = 0) -> None:
    """Say that a range (by default the file) will not be needed soon.

    Dirty pages start on their way to the disk, which hides most of a later sync. Clean pages are
    freed for the next write: on a virtual machine, a recycled page costs a sixth of a fresh one.
    """
    _advise(fd, offset, n_bytes, "POSIX_FADV_DONTNEED")


def release(ranges: Iterable[Range]) -> None:
    for path, offset, n_bytes in ranges:
        if n_bytes:  # 0 would mean the rest of the file.
            with descriptor(path) as fd:
                release_cache(fd, offset, n_bytes)


def load(path: str | Path, offset: int, n_bytes: int) -> None:
    """Bring a long range into the page cache, without a copy. `prefetch` takes small pages, at twice the cost."""
    with suppress(OSError), descriptor(path) as fd, descriptor(os.devnull, os.O_WRONLY) as nowhere:
        os.sendfile(nowhere, fd, offset, min(n_bytes, LOAD_BYTES))


def load_meanwhile(ranges: list[Range]) -> None:
    """Load a task's input in a thread, so that the task need not wait for the disk if the page cache lacks it."""

    def load_all() -> None:
        for each in ranges:
            load(*each)

    threading.Thread(target=load_all, daemon=True).start()


def prefetch(fd: int, offset: int, n_bytes: int) -> None:
    """Have a short range read in the background."""
    if n_bytes:  # 0 would mean the rest of the file.
        _advise(fd, offset, n_bytes, "POSIX_FADV_WILLNEED")


def _advise(fd: int, offset: int, n_bytes: int, advice: str) -> None:
    if hasattr(os, advice):
        with suppress(OSError):
            os.posix_fadvise(fd, offset, n_bytes, getattr(os, advice))


def sync(path: Path) -> None:
    with descriptor(path) as fd:
        os.fsync(fd)
