"""File plumbing shared by every writer: atomic replacement, and reading and writing at an offset."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def publish(finished: Path, target: Path) -> None:
    """Move a finished file to its target, so that it is there and whole even if the power fails next."""
    sync(finished)
    finished.replace(target)
    sync(target.parent)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path beside `target` to write to; it becomes `target` on success and is removed on failure.

    The name is fixed, so what a killed process leaves is replaced by the next attempt.
    """
    make_folder(target.parent)
    temporary = target.with_name(f".{target.name}.partial")
    try:
        yield temporary
        publish(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def write_bytes(target: Path, content: bytes) -> None:
    with atomic(target) as temporary:
        temporary.write_bytes(content)


@contextmanager
def new_path(folder: Path, suffix: str = ".h5") -> Iterator[Path]:
    """Yield a path to write to, and remove it on failure. It is random, since on a cluster a task can run twice."""
    path = folder / f"{random_name()}{suffix}"
    try:
        yield path
    except BaseException:
        path.unlink(missing_ok=True)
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


def sync(path: Path) -> None:
    with descriptor(path) as fd:
        os.fsync(fd)
