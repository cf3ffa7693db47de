"""Let HDF5 lay a file out in memory, so that plain file calls can write it."""

import io
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Place, place_of


class Header(io.RawIOBase):
    """A file object that records what HDF5 writes. The datasets stay unwritten, so that is a few kilobytes."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.size = 0
        self._position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def write(self, data: Any) -> int:
        self.writes.append((self._position, bytes(data)))
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        self.size = size or 0
        return self.size


def lay_out(
    datasets: Mapping[str, tuple[int, npt.DTypeLike]], attributes: Mapping[str, Any]
) -> tuple[Header, dict[str, Place]]:
    """Return the header, and where each dataset stands. `datasets` has their lengths and types, in the file's order."""
    header = Header()
    with h5py.File(header, "w", alignment_threshold=1, alignment_interval=4096) as file:
        for name, value in attributes.items():
            file.attrs[name] = value if isinstance(value, str) else np.int64(value)
        made = {
            name: file.create_dataset(name, (length,), dtype, fill_time="never")
            for name, (length, dtype) in datasets.items()
        }
        # A dataset gets its place with its first value. By now HDF5's own records all have theirs, so none of them
        # stands after the last dataset, which can therefore grow.
        for dataset in filter(len, made.values()):
            dataset[0] = 0
        places = {name: place_of(dataset.id) for name, dataset in made.items()}
    starts = {place.offset for place in places.values() if place.length}
    header.writes = [(offset, data) for offset, data in header.writes if offset not in starts]
    return header, places
