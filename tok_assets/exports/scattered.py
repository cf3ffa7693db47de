"""Reading at random from files that may not be in the page cache, as they are not right after a build."""

import os
from collections.abc import Sequence

from tok_assets.runtime.files import LOAD_BYTES, load, prefetch
from tok_assets.training.mapped import MappedFile

N_PROBES = 16


def warm_cache(files: Sequence[MappedFile]) -> None:
    """Read the files through once, if memory has room for them. The disk is several times as fast in order."""
    sizes = [os.fstat(file.fileno()).st_size for file in files]
    if sum(sizes) <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        for file, size in zip(files, sizes, strict=True):
            for place in range(0, size, LOAD_BYTES):
                load(file.path, place, LOAD_BYTES)


def read_scattered(fds: list[int], places: list[int], n_bytes: list[int]) -> bytearray:
    """Spans of files, end to end. Uncached ones are all asked for first, since a disk serves many at once sooner."""
    if len(fds) > 1 and not all(map(_is_cached, fds[:N_PROBES], places)):
        for fd, place, size in zip(fds, places, n_bytes, strict=True):
            prefetch(fd, place, size)
    return bytearray().join(map(os.pread, fds, n_bytes, places))


def _is_cached(fd: int, place: int) -> bool:
    """Whether this byte is in the page cache. A system that cannot tell counts as a yes."""
    try:
        os.preadv(fd, [bytearray(1)], place, os.RWF_NOWAIT)
    except (OSError, AttributeError) as error:
        return not isinstance(error, BlockingIOError)
    return True
