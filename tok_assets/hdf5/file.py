"""HDF5 files as the stages use them: the library lays a file out, and plain file calls move the data.

So any number of workers can fill one file, and a full disk is an ordinary `OSError`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import numpy.typing as npt

from tok_assets.errors import damaged_file
from tok_assets.hdf5.header import lay_out
from tok_assets.hdf5.layout import COLUMNS, FORMAT_VERSION, Place, open_file, place_of
from tok_assets.runtime.files import descriptor, write_at

Array = npt.NDArray[Any]


class Reserved(NamedTuple):
    """A dataset that will be filled later."""

    length: int
    dtype: npt.DTypeLike


@dataclass(frozen=True)
class ArrayFile:
    """A stored file's attributes and places. `file["counts"]` reads a dataset."""

    path: Path
    attributes: dict[str, Any]
    places: dict[str, Place]

    @classmethod
    def open(cls, path: Path) -> "ArrayFile":
        try:
            version, known = _version_of(path), _headers.get(path)
            if not known or known[0] != version:
                _headers[path] = known = version, _read_header(path)
            return known[1]
        except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise damaged_file(path, f"is damaged ({error})") from None

    def published_at(self, path: Path) -> "ArrayFile":
        """Return this file under the name that it has just been given, and remember its header for `open`."""
        moved = replace(self, path=path)
        _headers[path] = _version_of(path), moved
        return moved

    @property
    def fingerprint(self) -> str:
        return self.attributes["fingerprint"]

    @property
    def columns(self) -> list[str]:
        return [name for name in COLUMNS if name in self.places]

    def __getitem__(self, name: str) -> Array:
        return self.read(name, 0, self.places[name].length)

    def read(self, name: str, start: int, stop: int) -> Array:
        """The result is shorter than asked for if the file ends early."""
        place = self.places[name]
        array = np.empty(stop - start, place.dtype)
        view, n_bytes = array.view(np.uint8).data, 0
        with descriptor(self.path) as fd:
            while n_bytes < len(view) and (more := os.preadv(fd, [view[n_bytes:]], place.at(start) + n_bytes)):
                n_bytes += more
        return array[: n_bytes // array.itemsize]

    def write(self, name: str, start: int, values: Array) -> None:
        with descriptor(self.path, os.O_WRONLY) as fd:
            write_at(fd, values, self.places[name].at(start))


_headers: dict[Path, tuple[object, ArrayFile]] = {}  # Reading one takes 2 ms, and a run needs each many times.


def _version_of(path: Path) -> object:
    status = path.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size


def _read_header(path: Path) -> ArrayFile:
    with open_file(path) as file:
        places = {name.decode(): place_of(h5py.h5d.open(file.id, name)) for name in file.id}
        values = {key: value if isinstance(value, str) else int(value) for key, value in file.attrs.items()}
    return ArrayFile(path, values, places)


def write_file(path: Path, datasets: Mapping[str, Array | Reserved], attributes: Mapping[str, object]) -> ArrayFile:
    """Write the header and the given arrays, and leave reserved datasets as they are."""
    attributes = {"format_version": FORMAT_VERSION, **attributes}
    shapes = {name: data if isinstance(data, Reserved) else (len(data), data.dtype) for name, data in datasets.items()}
    header, places = lay_out(shapes, attributes)
    with descriptor(path, os.O_WRONLY | os.O_CREAT) as fd:
        for offset, record in header.writes:
            write_at(fd, record, offset)
        for name, data in datasets.items():
            if not isinstance(data, Reserved):
                write_at(fd, np.ascontiguousarray(data), places[name].offset)
        os.ftruncate(fd, header.size)
    return ArrayFile(path, dict(attributes), places)


def resize(file: ArrayFile, name: str, length: int) -> ArrayFile:
    """Give the last dataset its true length, and write the attributes again. No dataset moves."""
    datasets = {
        each: Reserved(length if each == name else place.length, place.dtype) for each, place in file.places.items()
    }
    resized = write_file(file.path, datasets, file.attributes)
    assert all(place.offset == file.places[each].offset for each, place in resized.places.items() if place.length)
    return resized
