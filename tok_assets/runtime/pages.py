"""Let several machines fill one file.

An NFS client extends a write to whole pages, so two machines that write within one page can undo each other's bytes.
A task therefore writes only the pages that lie wholly in its range. It returns the rest, its edges, to the driver.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tok_assets.runtime.files import descriptor, write_at
from tok_assets.runtime.page_cache import start_writing

PAGE_BYTES = 1 << 16  # The largest pages in common use, on Arm and POWER. The others divide it.

Edge = tuple[int, bytearray]  # An offset, and the bytes that belong there.


class RangeWriter:
    """Writes the bytes from `start` to `stop` of a file, in order."""

    def __init__(self, fd: int, start: int, stop: int) -> None:
        self._fd, self._start, self._position = fd, start, start
        self._own_start = min(start + -start % PAGE_BYTES, stop)
        self._own_stop = max(stop - stop % PAGE_BYTES, self._own_start)
        self._head, self._tail = bytearray(), bytearray()

    def write(self, array: Any) -> None:
        data = array.view("u1").data
        start, stop = (max(border - self._position, 0) for border in (self._own_start, self._own_stop))
        self._head += data[:start]
        write_at(self._fd, data[start:stop], self._position + start)
        self._tail += data[stop:]
        self._position += len(data)

    def finish(self) -> list[Edge]:
        if self._own_start < self._own_stop:
            start_writing(self._fd, self._own_start, self._own_stop - self._own_start)
        return [(self._start, self._head), (self._own_stop, self._tail)]


def write_edges(path: Path, edges: Iterable[Edge]) -> None:
    """Only the process that created the file may call this."""
    with descriptor(path, os.O_WRONLY) as fd:
        for offset, data in edges:
            write_at(fd, data, offset)
