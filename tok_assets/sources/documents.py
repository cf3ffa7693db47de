"""Documents in bulk: a `Batch` as readers yield it, and `Texts` as it is stored and encoded."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Int64s

# A border stands before each text, where its separator will stand, so that an engine can take a whole part in one call.
# U+FFFF is a noncharacter. A text may still hold it, so `sizes` alone says where texts begin.
BORDER = "\uffff".encode()


class Batch(msgspec.Struct, gc=False):
    """Consecutive documents in UTF-8, with their origins.

    A document that is too long to hold comes in pieces, each as the only text of a batch.
    """

    texts: list[bytes]
    lines: Sequence[int]  # The line on which each document starts.
    files: list[str]  # Each document's file, or one file for all of them.
    columns: dict[str, list[Any]] = {}  # Further values by name, one for each document.
    continues: bool = False  # The text is a later piece of the previous batch's document.
    goes_on: bool = False  # The next batch holds another piece of this document.


class Texts(NamedTuple):
    """UTF-8 documents as `BORDER text BORDER text ...`."""

    data: bytes
    sizes: Int64s

    @classmethod
    def of(cls, texts: Sequence[bytes], sizes: npt.ArrayLike | None = None) -> Self:
        return cls(BORDER.join([b"", *texts]), np.array([*map(len, texts)] if sizes is None else sizes, np.int64))

    def each(self) -> Iterator[bytes]:
        start = 0
        for size in self.sizes.tolist():
            start += len(BORDER) + size
            yield self.data[start - size : start]


class Document(NamedTuple):
    text: str
    file: str
    line: int
