"""Open a source's files, and notice if one is not as it was listed. Sources are only ever read."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tok_assets.runtime.files import read_at, release_cache
from tok_assets.sources.listing import File, SourceChanged, is_remote, local_stamp
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.streams import HEAD_BYTES

_RELEASE_BYTES = 4 << 20


def read_small(root: str, file: File) -> bytes:
    """A local file's content, without the cost of a stream."""
    fd = _open(root, file)
    try:
        return read_at(fd, 0, file.size)
    finally:
        _close(fd, root, file)


@contextmanager
def open_file(root: str, file: File) -> Iterator[io.BufferedReader]:
    """A seekable stream."""
    if is_remote(root):
        from tok_assets.sources.remote import open_remote

        with open_remote(f"{root}/{file.path}", file) as stream:
            yield stream
        return
    fd = _open(root, file)
    try:
        with _ReadOnce(fd, closefd=False) as raw:
            yield io.BufferedReader(raw, HEAD_BYTES)
    finally:
        _close(fd, root, file)


class _ReadOnce(io.FileIO):
    """Frees the pages behind it, for the corpus to take."""

    _n_unreleased = 0

    def readinto(self, buffer: Any) -> int:
        n_bytes = super().readinto(buffer)
        self._n_unreleased += n_bytes
        if self._n_unreleased >= _RELEASE_BYTES:
            release_cache(self.fileno(), max(self.tell() - self._n_unreleased, 0), self._n_unreleased)
            self._n_unreleased = 0
        return n_bytes


def _open(root: str, file: File) -> int:
    try:
        return os.open(f"{root}/{file.path}", os.O_RDONLY)
    except FileNotFoundError:
        raise SourceChanged(f"{root}/{file.path}") from None
    except OSError as error:
        cause = f"cannot be opened ({error.strerror})"
        raise BadInput(Problem(file.path, 0, cause, "Make it readable, or `exclude` it.")) from None


def _close(fd: int, root: str, file: File) -> None:
    """If the file is not as listed when the reading ends, that is the error."""
    status = os.fstat(fd)  # Removing or replacing the file changes its ctime too.
    os.close(fd)
    if status.st_size != file.size or local_stamp(status) != file.stamp:
        raise SourceChanged(f"{root}/{file.path}") from None
