"""Documents in bulk, as one buffer for many."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Int64s

# Stands before each text, where its separator will stand, so that an engine can take a whole part in one call.
# U+FFFF is a noncharacter. A text may still hold it: `sizes` alone says where texts begin.
BORDER = "\uffff".encode()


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
