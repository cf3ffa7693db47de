"""The parts of a tokens file: each one's share of every column, with a checksum.

The dataset `parts` lists them. That makes the file the cache for the next run, lets later stages divide it
into tasks, and shows any damage to whoever reads it.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from tok_assets.errors import damaged_file
from tok_assets.hdf5.file import Array, ArrayFile
from tok_assets.hdf5.layout import COLUMNS
from tok_assets.runtime.files import descriptor
from tok_assets.runtime.page_cache import Range
from tok_assets.runtime.pages import Edge, RangeWriter

ROW = np.dtype([("key", "V16"), ("n_tokens", "<i8"), ("n_docs", "<i8"), ("checksum", "<u8")])

Columns = dict[str, Array]  # One part's values, by column. Positions count from the part's first token.


class StoredPart(NamedTuple):
    """A part's row in `parts`, and where its values stand."""

    key: bytes
    n_tokens: int
    n_docs: int
    checksum: int
    n_lost: int  # Bytes of its text that the tokenizer dropped.
    file: ArrayFile
    first_token: int = 0
    first_doc: int = 0

    @property
    def n_bytes(self) -> int:
        """The size of its ids."""
        return self.n_tokens * self.file.places["tokens"].dtype.itemsize

    @property
    def range_of_ids(self) -> Range:
        return self.file.path, self.file.places["tokens"].at(self.first_token), self.n_bytes

    def bounds(self, column: str) -> tuple[int, int]:
        """The indexes at which its values start and stop in that column."""
        if COLUMNS[column].per == "token":
            return self.first_token, self.first_token + self.n_tokens
        return self.first_doc, self.first_doc + self.n_docs

    def read_unchecked(self) -> Columns:
        stored = {name: self.file.read(name, *self.bounds(name)) for name in self.file.columns}
        return _shifted(stored, -self.first_token)

    def read(self) -> Columns:
        if not self.matches(columns := self.read_unchecked()):
            raise damaged_file(self.file.path)
        return columns

    def matches(self, columns: Columns) -> bool:
        return measure(columns) == (self.n_tokens, self.n_docs, self.checksum)


def measure(columns: Columns) -> tuple[int, int, int]:
    """Return the number of tokens, the number of documents and the checksum."""
    checksum = xxhash.xxh3_64()
    for name in COLUMNS:
        if name in columns:
            checksum.update(columns[name].data)
    return len(columns["tokens"]), len(columns["docs"]), checksum.intdigest()


def parts_of(file: ArrayFile) -> Iterator[StoredPart]:
    """A tokens file's parts, in order. In an unfinished file, those that are not there yet have an empty key."""
    rows = file["parts"].view(ROW).tolist()
    lost = file["lost"].tolist() if "lost" in file.places else [0] * len(rows)  # Release 0.1.0 has no `lost`.
    if len(lost) != len(rows):
        raise damaged_file(file.path)
    first_token = first_doc = 0
    for (key, n_tokens, n_docs, checksum), n_lost in zip(rows, lost, strict=True):
        if not (0 <= n_tokens < 1 << 32 and 0 <= n_docs <= n_tokens):
            raise damaged_file(file.path)
        yield StoredPart(key, n_tokens, n_docs, checksum, n_lost, file, first_token, first_doc)
        first_token += n_tokens
        first_doc += n_docs


def list_parts(file: ArrayFile, first_row: int, parts: list[StoredPart]) -> None:
    file.write("lost", first_row, np.array([part.n_lost for part in parts], "<i8"))
    file.write("parts", first_row * ROW.itemsize // 8, np.array([part[:4] for part in parts], ROW).view("<u8"))


def write_parts(file: ArrayFile, parts: list[StoredPart], contents: Iterable[Columns]) -> list[Edge]:
    """Write the values of consecutive parts at the parts' indexes in `file`. Pass the result to `write_edges`."""
    with descriptor(file.path, os.O_WRONLY) as fd:
        writers = {}
        for name in file.columns:
            place = file.places[name]
            writers[name] = RangeWriter(fd, place.at(parts[0].bounds(name)[0]), place.at(parts[-1].bounds(name)[1]))
        for part, columns in zip(parts, contents, strict=True):
            for name, values in _shifted(columns, part.first_token).items():
                writers[name].write(values)
        return [edge for writer in writers.values() for edge in writer.finish()]


def _shifted(columns: Columns, n_tokens: int) -> Columns:
    return {name: values + n_tokens if COLUMNS[name].holds_positions else values for name, values in columns.items()}
