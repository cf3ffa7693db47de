"""The layout of the HDF5 files. docs/formats.md describes it for users. Needs numpy and h5py alone.

A tokens file, plain or adaptive, is a set of columns. The stages and `verify` take them from `COLUMNS`, so one
more column needs only its row there, and its values from `Encoding.encode`.
"""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np
import numpy.typing as npt

from tok_assets.errors import UserError, damaged_file

FORMAT_VERSION = 1
MASKED_FORMAT_VERSION = 2  # A file with a `mask` has it, so that a reader that would ignore the mask refuses the file.

Ids = npt.NDArray[Any]  # uint16 or uint32
Int64s = npt.NDArray[np.int64]
Hashes = npt.NDArray[np.uint64]


class Column(NamedTuple):
    """A dataset with one value for each token, or for each document."""

    per: Literal["token", "document"]
    dtype: str | None = None  # None stands for the type of the ids.
    holds_positions: bool = False  # Such values index the tokens, and so change when a part moves.


# A part's checksum takes the columns in this order, so a new one goes last.
COLUMNS = {
    "tokens": Column("token"),  # SEP [BOS] doc SEP [BOS] doc ...
    "docs": Column("document", "<i8", holds_positions=True),  # Where each document's separator stands.
    "hashes": Column("document", "<u8"),  # XXH3-64 of each document's UTF-8 text.
    "mask": Column("token", "u1"),  # 1 where the token is to be learned. Only conversations have it.
}


class Place(NamedTuple):
    """Where a dataset stands in its file."""

    offset: int
    length: int
    dtype: np.dtype[Any]

    @property
    def n_bytes(self) -> int:
        return self.length * self.dtype.itemsize

    def at(self, index: int) -> int:
        return self.offset + index * self.dtype.itemsize


def id_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


def open_file(path: str | Path) -> h5py.File:
    """Open one of our files for reading, or say why it is not one."""
    try:
        file = h5py.File(path, "r")
    except FileNotFoundError:
        raise UserError(f"{path}: no such file. Run `tok-assets build` to make it.") from None
    except OSError as error:
        raise damaged_file(Path(path), f"is not a readable HDF5 file ({error})") from None
    version = file.attrs.get("format_version")
    if version not in (FORMAT_VERSION, MASKED_FORMAT_VERSION):
        file.close()
        if version is None:
            raise UserError(f"{path}: this HDF5 file was not written by tok-assets (it has no format_version).")
        raise UserError(f"{path}: format version {version} is newer than this release reads. Upgrade tok-assets.")
    return file


def place_of(dataset: h5py.h5d.DatasetID) -> Place:
    return Place(dataset.get_offset() or 0, dataset.shape[0], dataset.dtype)  # An empty dataset has no offset.
