"""Stretches: the ids, positions and hashes of one part (or section of a long document), with their checksum.

A tokens file lists its stretches in `parts`. That makes it the cache for the next run, lets later
stages work on it in parallel, and shows any damage to whoever reads it.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tok_assets.errors import Damaged, printable
from tok_assets.hdf5.file import Array, ArrayFile, read_array
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.files import descriptor, load, release_cache, write_at
from tok_assets.runtime.pool import Pool, batched

ROW = np.dtype([("key", "V16"), ("n_tokens", "<i8"), ("n_docs", "<i8"), ("checksum", "<u8")])
SLICE_TOKENS = 1 << 16  # numpy widens ids to 8 bytes to count or look up; this many stay in the cache.


class Arrays(NamedTuple):
    tokens: Ids
    docs: Int64s  # Counted from the stretch's start.
    hashes: Array
    n_lost: int = 0  # Bytes of text that the tokenizer dropped.

    @property
    def datasets(self) -> dict[str, Array]:
        return {"tokens": self.tokens, "docs": self.docs, "hashes": self.hashes}

    def checksum(self) -> int:
        checksum = xxhash.xxh3_64()
        for array in self.datasets.values():
            checksum.update(array.data)
        return checksum.intdigest()

    def as_stretch(self, key: bytes, path: Path, offset: int) -> "Stretch":
        """These arrays, one after the other from `offset` of a work file."""
        docs_at = offset + self.tokens.nbytes
        offsets = offset, docs_at, docs_at + self.docs.nbytes
        return Stretch(key, len(self.tokens), len(self.docs), self.checksum(), path, offsets, 0, 0, self.n_lost)


class Stretch(NamedTuple):
    key: bytes
    n_tokens: int
    n_docs: int
    checksum: int
    path: Path
    offsets: tuple[int, int, int]  # Of its tokens, docs and hashes in that file.
    first_token: int  # What the file's `docs` count from.
    first_doc: int
    n_lost: int

    def read(self, dtype: np.dtype[Any]) -> Arrays | None:
        """None if it is gone or damaged."""
        try:
            with descriptor(self.path) as fd:
                tokens = read_array(fd, self.offsets[0], self.n_tokens, dtype)
                docs = read_array(fd, self.offsets[1], self.n_docs, "<i8") - self.first_token
                arrays = Arrays(tokens, docs, read_array(fd, self.offsets[2], self.n_docs, "<u8"), self.n_lost)
        except FileNotFoundError:
            return None
        return arrays if self.describes(arrays) else None

    def write(self, arrays: Arrays) -> None:
        with descriptor(self.path, os.O_WRONLY) as fd:
            datasets = arrays.tokens, arrays.docs + self.first_token, arrays.hashes
            for array, offset in zip(datasets, self.offsets, strict=True):
                write_at(fd, array, offset)

    def describes(self, arrays: Arrays) -> bool:
        return (len(arrays.tokens), len(arrays.docs), arrays.checksum()) == (self.n_tokens, self.n_docs, self.checksum)

    def moved_to(self, file: ArrayFile, first_token: int, first_doc: int) -> "Stretch":
        offsets = _offsets(file, first_token, first_doc)
        return self._replace(path=file.path, offsets=offsets, first_token=first_token, first_doc=first_doc)


def in_batches(file: ArrayFile, pool: Pool) -> Iterator[list[Stretch]]:
    """A tokens file's stretches, for `pool.map`."""
    size = file.places["tokens"].dtype.itemsize

    def load_batch(stretches: list[Stretch]) -> None:
        load(file.path, stretches[0].offsets[0], sum(stretch.n_tokens for stretch in stretches) * size)

    return pool.loading(batched(stretches_of(file), lambda stretch: stretch.n_tokens * size), load_batch)


def read_in_turn(stretches: list[Stretch], dtype: np.dtype[Any]) -> Iterator[tuple[Stretch, Arrays]]:
    """Each is checked."""
    for stretch in stretches:
        if (arrays := stretch.read(dtype)) is None:
            raise DamagedFile(stretch.path)
        yield stretch, arrays


def write_in_turn(
    file: ArrayFile, contents: Iterable[tuple[Stretch, Arrays]], first_token: int, first_doc: int
) -> None:
    for stretch, arrays in contents:
        stretch.moved_to(file, first_token, first_doc).write(arrays)
        first_token += stretch.n_tokens
        first_doc += stretch.n_docs


class DamagedFile(Damaged):
    def __init__(self, path: Path, fault: str = "does not match its checksums") -> None:
        super().__init__(fault, path)
        self.args = path, fault  # An exception is pickled by these.
        self.path, self._fault = path, fault

    def __str__(self) -> str:
        return printable(f"{self.path} {self._fault}. Run `tok-assets build` to remake it.")


def stretches_of(file: ArrayFile) -> Iterator[Stretch]:
    """In order. In a file that is still being written, those that are not there yet have an empty key."""
    first_token = first_doc = 0
    rows = file["parts"].view(ROW).tolist()
    lost = file["lost"].tolist() if "lost" in file.places else [0] * len(rows)  # The first release did not count.
    if len(lost) != len(rows):
        raise DamagedFile(file.path)
    for (key, n_tokens, n_docs, checksum), n_lost in zip(rows, lost, strict=True):
        if not (0 <= n_tokens < 1 << 32 and 0 <= n_docs <= n_tokens):
            raise DamagedFile(file.path)
        offsets = _offsets(file, first_token, first_doc)
        yield Stretch(key, n_tokens, n_docs, checksum, file.path, offsets, first_token, first_doc, n_lost)
        first_token += n_tokens
        first_doc += n_docs


def list_stretches(file: ArrayFile, first_row: int, stretches: list[Stretch]) -> None:
    rows = np.array([stretch[:4] for stretch in stretches], ROW)
    with descriptor(file.path, os.O_WRONLY) as fd:
        write_at(fd, np.array([stretch.n_lost for stretch in stretches], "<i8"), file.places["lost"].at(first_row))
        write_at(fd, rows.view(np.uint8), file.places["parts"].offset + first_row * ROW.itemsize)


def release_tokens(file: ArrayFile, start: int, stop: int) -> None:
    tokens = file.places["tokens"]
    if start < stop:
        with descriptor(file.path) as fd:
            release_cache(fd, tokens.at(start), tokens.at(stop) - tokens.at(start))


def _offsets(file: ArrayFile, first_token: int, first_doc: int) -> tuple[int, int, int]:
    return file.places["tokens"].at(first_token), file.places["docs"].at(first_doc), file.places["hashes"].at(first_doc)
