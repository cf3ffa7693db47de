"""Reading at random from files that may not be in the page cache, as they are not right after a build."""

import os
from collections.abc import Sequence

from tok_assets.files import prefetch

N_PROBES = 16


def warm_cache(fds: Sequence[int]) -> None:
    """Read the files through once, if memory has room for them. The disk is several times as fast in order."""
    sizes = [os.fstat(fd).st_size for fd in fds]
    if sum(sizes) <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        for fd, size in zip(fds, sizes, strict=True):
            for place in range(0, size, 1 << 19):
                os.pread(fd, 1 << 19, place)


def read_scattered(fds: list[int], places: list[int], n_bytes: list[int]) -> bytearray:
    """A disk serves many requests at once much sooner than one after another, so ask for all that it must fetch."""
    if len(fds) > 1 and not all(map(_is_cached, fds[:N_PROBES], places)):
        for fd, place, size in zip(fds, places, n_bytes, strict=True):
            prefetch(fd, place, size)
    return bytearray().join(map(os.pread, fds, n_bytes, places))


def _is_cached(fd: int, place: int) -> bool:
    """True also where the system cannot tell."""
    try:
        os.preadv(fd, [bytearray(1)], place, os.RWF_NOWAIT)
    except (OSError, AttributeError) as error:
        return not isinstance(error, BlockingIOError)
    return True
