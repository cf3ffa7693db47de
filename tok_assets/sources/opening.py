"""Open a source's files, and notice if one is not as it was listed. Sources are only ever read."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tok_assets.runtime.files import descriptor, read_at
from tok_assets.runtime.page_cache import is_cached, prefetch, release_cache
from tok_assets.sources.listing import File, SourceChanged, is_remote, local_stamp
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.streams import HEAD_BYTES

_RELEASE_BYTES = 4 << 20


def prefetch_small(address: str, files: list[File]) -> None:
    """If the last of these files is not cached, ask for all at once. One at a time, each would wait for the disk."""
    if len(files) > 1:
        with suppress(OSError), descriptor(f"{address}/{files[-1].path}") as last:
            for file in () if is_cached(last, 0) else files:
                with suppress(OSError), descriptor(f"{address}/{file.path}") as fd:
                    prefetch(fd, 0, file.size)


def read_small(address: str, file: File, *, may_be_copy: bool = False) -> bytes:
    """A local file's content, without the cost of a stream."""
    fd, file = _open(address, file, may_be_copy)
    try:
        return read_at(fd, 0, file.size)
    finally:
        _close(fd, address, file)


@contextmanager
def open_file(
    address: str, file: File, *, may_be_copy: bool = False, stop: int | None = None
) -> Iterator[io.BufferedReader]:
    """A seekable stream. With `may_be_copy`, a file of the listed size and time passes for the listed one.

    `stop` says that no later byte will be read.
    """
    if is_remote(address):
        from tok_assets.sources.remote import open_remote

        with open_remote(address, file, stop) as stream:
            yield stream
        return
    fd, file = _open(address, file, may_be_copy)
    try:
        with _ReadOnce(fd, closefd=False) as raw:
            yield io.BufferedReader(raw, HEAD_BYTES)
    finally:
        _close(fd, address, file)


class _ReadOnce(io.FileIO):
    """A file that frees the cached pages that it has passed, so that the segment being written can take them."""

    _n_unreleased = 0

    def readinto(self, buffer: Any) -> int:
        n_bytes = super().readinto(buffer)
        self._n_unreleased += n_bytes
        if self._n_unreleased >= _RELEASE_BYTES:
            release_cache(self.fileno(), max(self.tell() - self._n_unreleased, 0), self._n_unreleased)
            self._n_unreleased = 0
        return n_bytes


def _open(address: str, file: File, may_be_copy: bool) -> tuple[int, File]:
    """A descriptor, and the file as it must still be when the reading ends."""
    try:
        fd = os.open(f"{address}/{file.path}", os.O_RDONLY)
    except FileNotFoundError:
        raise SourceChanged(f"{address}/{file.path}") from None
    except OSError as error:
        cause = f"cannot be opened ({error.strerror})"
        raise BadInput(Problem(file.path, 0, cause, "Make it readable, or `exclude` it.")) from None
    if may_be_copy and (stamp := local_stamp(os.fstat(fd))) >> 32 == int(file.stamp) >> 32:
        file = File(file.path, file.size, stamp)
    return fd, file


def _close(fd: int, address: str, file: File) -> None:
    """Close a file. If it is no longer as listed, raise that in place of whatever error its content caused."""
    status = os.fstat(fd)  # Removing or replacing the file changes its ctime too.
    os.close(fd)
    if status.st_size != file.size or local_stamp(status) != file.stamp:
        raise SourceChanged(f"{address}/{file.path}") from None
