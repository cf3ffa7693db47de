"""One version of an HDF5 file, held open and memory-mapped."""

import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Place, open_file, place_of


class MappedFile:
    """A file's attributes and the named datasets, as read-only arrays.

    All reading goes through one descriptor, so a file that is renamed over this one changes nothing
    here. HDF5 is closed again before the constructor returns, which makes forking safe.
    """

    def __init__(self, path: Path, datasets: tuple[str, ...]) -> None:
        self.path = path
        self.places: dict[str, Place] = {}
        with open_file(path) as file:
            self.attributes = dict(file.attrs)
            for name in filter(file.__contains__, datasets):
                dataset = file[name]
                self.places[name] = place_of(dataset.id)
                if dataset.size and not self.places[name].offset:
                    raise UserError(
                        f"{path}: `{name}` is chunked or compressed, so it cannot be mapped. "
                        "Run `tok-assets build` to remake the file, or `h5repack -l CONTI` on it."
                    )
            self._hold(os.dup(file.id.get_vfd_handle()))

    def _hold(self, fd: int) -> None:
        self._fd = fd
        self._close_fd = weakref.finalize(self, os.close, fd)
        self._map: mmap.mmap | None = None
        self._arrays: dict[str, npt.NDArray[Any]] = {}

    def fileno(self) -> int:
        if not self._close_fd.alive:
            raise UserError(f"{self.path}: the file was closed. Open it again, or keep it open while it is in use.")
        return self._fd

    def __getitem__(self, name: str) -> npt.NDArray[Any]:
        if name not in self._arrays:
            if self._map is None:
                self._map = mmap.mmap(self.fileno(), 0, access=mmap.ACCESS_READ)
            offset, length, dtype = self.places[name]
            self._arrays[name] = np.frombuffer(self._map, dtype, length, offset)
        return self._arrays[name]

    def release_pages(self) -> None:
        """Unmap the pages read so far, so that a long scan does not count as this process's memory.

        The pages stay in the system's cache.
        """
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """Arrays that were handed out stay valid: the mapping lives as long as they do."""
        self._close_fd()
        self._map, self._arrays = None, {}

    def __getstate__(self) -> tuple[Any, ...]:
        from multiprocessing import context, reduction

        # A process that is being started can inherit the descriptor, and with it this very version.
        inherited = reduction.DupFd(self.fileno()) if context.get_spawning_popen() else None
        return self.path, self.attributes, self.places, inherited

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.path, self.attributes, self.places, inherited = state
        if inherited:
            self._hold(inherited.detach())
            return
        current = MappedFile(self.path, tuple(self.places))
        if current.attributes["fingerprint"] != self.attributes["fingerprint"]:
            raise UserError(
                f"{self.path} has been replaced since this reader was opened. Open it again to read the new "
                "data. To keep a version through refreshes, read a copy or a hard link of the file."
            )
        self.places = current.places
        self._hold(os.dup(current.fileno()))
