"""How a corpus is stored. A group of files, or a slice of one, is read into a segment: spans, then a summary.

    span     the texts, each after a BORDER | their index | the names of their files | any fields, as JSON Lines
    summary  a `Segment` and the files that were read | their checksum and size

Segments are a cache, so nothing waits for them to reach the disk. Each span has a checksum, checked on every read.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt
import xxhash

from tok_assets.errors import Damaged
from tok_assets.runtime.files import descriptor, read_at
from tok_assets.sources.documents import BORDER, Texts
from tok_assets.sources.listing import FileColumns

PART_BYTES = 2 << 20  # With this mean, an edit costs about 4 MB, and a terabyte's manifest takes 200 MB.
# More text than this goes to the disk while it is read, so that its pages can be freed for the ids. For less, fresh
# pages cost less than that writing, and the system writes it when it likes.
WRITE_BEHIND_BYTES = 1 << 30
BLOCK_BYTES = 1 << 19  # Text is scanned in blocks that fit a core's cache.
INDEX = np.dtype([("hash", "<u8"), ("line", "<i8"), ("size", "<u4"), ("file", "<u4"), ("second_hash", "<u4")])

_FOOTER = struct.Struct("<QQ")

Index = npt.NDArray[Any]


def max_part_bytes() -> int:
    """A longer document is a part of its own, and is encoded in pieces."""
    return 4 * PART_BYTES


class Span(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The documents of one part that lie in one segment."""

    segment: str
    offset: int
    text_bytes: int
    text_checksum: int
    index_bytes: int
    index_checksum: int
    n_docs: int
    digest: bytes  # The hash of its documents' hashes.
    ends_part: bool  # If only the segment ends here, the next segment's first span continues the part.
    first_line: int = 0  # In a later slice of a file, this is added to the lines in the index.
    keep: bytes = b""  # In a selection that drops any of its documents, a bit for each.
    fields_bytes: int = 0
    fields_checksum: int = 0

    @property
    def n_kept(self) -> int:
        return int.from_bytes(self.keep).bit_count() if self.keep else self.n_docs


class Segment(msgspec.Struct, array_like=True, gc=False):
    name: str
    spans: list[Span]
    n_lines: int
    tally: dict[str, int]
    size_classes: dict[int, int]  # How many documents have each bit length of size.
    first_members: dict[str, str]


Groups = dict[str, list[Segment]]  # The segments of each group of files, by its key in `Source.groups`.


class Summary(NamedTuple):
    segment: Segment
    files: FileColumns  # These are kept out of the manifest, which is read much more often.


def digest_of(index: Index) -> bytes:
    return xxhash.xxh3_128_digest(index["hash"].tobytes())


def joined_index(indexes: Sequence[Index]) -> Index:
    """`np.concatenate` would copy the rows field by field, which takes several times as long."""
    return indexes[0] if len(indexes) == 1 else np.frombuffer(b"".join([index.data for index in indexes]), INDEX)


def summary_of(segment: Segment, files: FileColumns) -> bytes:
    summary = msgspec.msgpack.encode(Summary(segment, files))
    return summary + _FOOTER.pack(xxhash.xxh3_64_intdigest(summary), len(summary))


def read_summary(path: Path) -> Summary | None:
    """The summary of a finished segment, or None if it is missing, unfinished or damaged."""
    try:
        with path.open("rb") as file:
            file.seek(-_FOOTER.size, os.SEEK_END)
            checksum, size = _FOOTER.unpack(file.read())
            file.seek(-_FOOTER.size - size, os.SEEK_END)
            summary = file.read(size)
    except (OSError, ValueError):
        return None
    return msgspec.msgpack.decode(summary, type=Summary) if xxhash.xxh3_64_intdigest(summary) == checksum else None


def read_index(folder: Path, span: Span) -> tuple[Index, bytes]:
    """The index of the span's documents, dropped ones too, and their files' names between NULs."""
    stored = _read(folder, span, span.offset + span.text_bytes, span.index_bytes, span.index_checksum)
    return np.frombuffer(stored, INDEX, span.n_docs), stored[span.n_docs * INDEX.itemsize :]


def read_fields(folder: Path, span: Span) -> bytes:
    """A line of JSON for each of the span's documents, dropped ones too. It is empty if no field is stored."""
    offset = span.offset + span.text_bytes + span.index_bytes
    return _read(folder, span, offset, span.fields_bytes, span.fields_checksum) if span.fields_bytes else b""


def origin(span: Span, index: Index, names: bytes, at: int) -> tuple[str, int]:
    """The file and line of the span's document number `at`."""
    return os.fsdecode(names.split(b"\0")[index["file"][at]]), span.first_line + int(index["line"][at])


def kept_of(span: Span) -> npt.NDArray[np.bool_] | slice:
    return np.unpackbits(np.frombuffer(span.keep, np.uint8), count=span.n_docs).view(bool) if span.keep else slice(None)


def read_texts(folder: Path, span: Span) -> tuple[Texts, Index]:
    index, kept = read_index(folder, span)[0], kept_of(span)
    texts = Texts(_read(folder, span, span.offset, span.text_bytes, span.text_checksum), index["size"].astype(np.int64))
    if not isinstance(kept, slice):
        texts = Texts.of([text for text, is_kept in zip(texts.each(), kept, strict=True) if is_kept])
    return texts, index[kept]


def read_range(folder: Path, span: Span, start: int, stop: int) -> bytes:
    """A range of bytes, counted from the span's first document. It is not checked here, but by `check_text`."""
    return _read(folder, span, span.offset + len(BORDER) + start, stop - start, None)


def text_blocks(folder: Path, span: Span) -> Iterator[bytes]:
    """The span's text with its borders, in blocks. The checksum is checked after the last."""
    checksum = xxhash.xxh3_64()
    for at in range(0, span.text_bytes, BLOCK_BYTES):
        checksum.update(block := _read(folder, span, span.offset + at, min(BLOCK_BYTES, span.text_bytes - at), None))
        yield block
    if checksum.intdigest() != span.text_checksum:
        raise discard(folder, span)


def check_text(folder: Path, span: Span) -> None:
    for _ in text_blocks(folder, span):
        pass


def discard(folder: Path, span: Span) -> Damaged:
    """Remove a damaged segment, so that the next run reads its files again, and return the error to raise."""
    (folder / span.segment).unlink(missing_ok=True)
    for path in folder.glob("*.segment"):  # A power cut empties many at once, and each would cost a run of its own.
        if not read_summary(path):
            path.unlink(missing_ok=True)
    return Damaged(
        f"{folder} was damaged. The damaged file is discarded; run again to read it from its source.", folder
    )


def _read(folder: Path, span: Span, offset: int, n_bytes: int, checksum: int | None) -> bytes:
    try:
        with descriptor(f"{folder}/{span.segment}") as fd:
            data = read_at(fd, offset, n_bytes)
    except FileNotFoundError:
        raise discard(folder, span) from None
    if len(data) != n_bytes or (checksum is not None and xxhash.xxh3_64_intdigest(data) != checksum):
        raise discard(folder, span)
    return data
