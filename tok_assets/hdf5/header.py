"""Has HDF5 lay a file out in memory. Its low-level calls take half the time, which counts with hundreds of corpora."""

import functools
import io
import operator
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import h5py
import numpy as np
import numpy.typing as npt
from h5py import h5a, h5d, h5f, h5fd, h5p, h5s, h5t

from tok_assets.hdf5.layout import Place

_TEXT = h5py.string_dtype()
_type_of = functools.cache(h5t.py_create)


class Header(io.RawIOBase):
    """Takes down HDF5's own writes. With the data left out, they are a few kilobytes."""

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
    """`datasets` has each one's length and type. An attribute is text or a whole number."""
    header, places = Header(), {}
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)  # So that old releases of HDF5 open it.
    access.set_alignment(1, 4096)
    access.set_fileobj_driver(h5fd.fileobj_driver, header)
    for_file, for_dataset, scalar = _constants()
    with closing(h5f.create(b"%d" % id(header), fcpl=for_file, fapl=access)) as file:
        for name, value in attributes.items():
            array = np.array(value, _TEXT) if isinstance(value, str) else np.array(operator.index(value), "<i8")
            with closing(h5a.create(file, name.encode(), _type_of(array.dtype, True), scalar)) as attribute:
                attribute.write(array, _type_of(array.dtype))
        for name, (length, kind) in datasets.items():
            dtype, shape = np.dtype(kind), h5s.create_simple((length,))
            with closing(h5d.create(file, name.encode(), _type_of(dtype), shape, for_dataset)) as dataset:
                places[name] = Place(dataset.get_offset() or 0, length, dtype)  # An empty one has no offset.
    return header, places


@functools.cache
def _constants() -> tuple[h5p.PropFCID, h5p.PropDCID, h5s.SpaceID]:
    for_file, for_dataset = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.DATASET_CREATE)
    for_dataset.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    for_dataset.set_fill_time(h5d.FILL_TIME_NEVER)
    for properties in (for_file, for_dataset):
        properties.set_obj_track_times(False)  # So that equal arrays give equal files.
    return for_file, for_dataset, h5s.create(h5s.SCALAR)
