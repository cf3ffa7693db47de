"""Reading at random from files that may not be in the page cache, as they are not right after a build."""

import os
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tok_assets.runtime.files import LOAD_BYTES, load, prefetch
from tok_assets.training.mapped import MappedFile

N_PROBES = 16
SHORT_BYTES = 2 << 10  # For shorter spans, a view of each one's place costs more than a second copy.


def warm_cache(files: Sequence[MappedFile]) -> None:
    """Read the files through once, if memory has room for them. The disk is several times as fast in order."""
    sizes = [os.fstat(file.fileno()).st_size for file in files]
    if sum(sizes) <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        for file, size in zip(files, sizes, strict=True):
            for place in range(0, size, LOAD_BYTES):
                load(file.path, place, LOAD_BYTES)


def read_scattered(fds: list[int], places: list[int], n_bytes: list[int]) -> memoryview:
    """A disk serves many requests at once much sooner than one after another, so ask for all that it must fetch."""
    if len(fds) > 1 and not all(map(_is_cached, fds[:N_PROBES], places)):
        for fd, place, size in zip(fds, places, n_bytes, strict=True):
            prefetch(fd, place, size)
    if (total := sum(n_bytes)) < SHORT_BYTES * len(fds):
        return memoryview(bytearray().join(map(os.pread, fds, n_bytes, places)))
    data = np.empty(total, np.uint8).data
    shares = ([data[start:stop]] for start, stop in pairwise(accumulate(n_bytes, initial=0)))
    return data[: sum(map(os.preadv, fds, shares, places))]


def _is_cached(fd: int, place: int) -> bool:
    """True also where the system cannot tell."""
    try:
        os.preadv(fd, [bytearray(1)], place, os.RWF_NOWAIT)
    except (OSError, AttributeError) as error:
        return not isinstance(error, BlockingIOError)
    return True
