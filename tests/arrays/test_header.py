"""A file that plain file calls wrote is one that h5py reads."""

import subprocess
import sys

import h5py
import numpy as np

from tok_assets.hdf5.file import Reserved, write_file
from tok_assets.hdf5.header import lay_out


def test_plain_h5py_finds_each_attribute_and_dataset(tmp_path):
    attributes = {"family": "año 二", "empty": "", "bos": -1, "large": 1 << 40, "numpy": np.uint16(7)}
    datasets = {"bytes": np.arange(5, dtype="u1"), "none": np.zeros(0, "<i8"), "later": Reserved(3, "<u4")}
    written = write_file(tmp_path / "a.h5", datasets, attributes)
    with h5py.File(written.path) as file:
        assert dict(file.attrs) == attributes | {"format_version": 1}
        assert {name: data[:].tolist() for name, data in file.items()} == {
            "bytes": [0, 1, 2, 3, 4],
            "none": [],
            "later": [0, 0, 0],
        }
        assert written.places == {
            name: (data.id.get_offset() or 0, len(data), data.dtype) for name, data in file.items()
        }
        assert file.id.get_create_plist().get_version()[0] == 0  # The superblock that every release reads.
    assert all(place.offset % 4096 == 0 for place in written.places.values())


def test_nothing_stands_in_the_way_of_the_last_dataset():
    for n_datasets in range(1, 20):
        header, places = lay_out({f"dataset {number}": (1, "<u2") for number in range(n_datasets)}, {"name": "a"})
        assert max(offset + len(data) for offset, data in header.writes) <= places["dataset 0"].offset


def test_the_folder_needs_numpy_and_h5py_alone():
    code = """
import sys, h5py, numpy
before = set(sys.modules)
import tok_assets.hdf5.file
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["tok_assets"]
