"""How a corpus is stored. Each reading task writes one pack: spans of documents, then a summary.

    span     the texts, each after a BORDER | their index | the names of their files
    summary  a `Pack` | its checksum and size

Packs are a cache, so they are not synced; each piece has a checksum, which is checked on every read.
"""

import os
import re
import struct
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import xxhash

from tok_assets.corpus.problems import Problem
from tok_assets.documents import BORDER, Texts
from tok_assets.errors import Damaged, printable
from tok_assets.files import descriptor, release_cache, write_at

PART_BYTES = 2 << 20  # The mean. An edit costs about twice this, and a terabyte's manifest takes 200 MB.
INDEX = np.dtype([("hash", "<u8"), ("line", "<i8"), ("size", "<u4"), ("file", "<u4"), ("second_hash", "<u4")])

_FLUSH_BYTES = 1 << 19
_FOOTER = struct.Struct("<QQ")
# What `str.isspace` accepts, in UTF-8.
_BLANK = re.compile(
    rb"(?:[\t-\r\x1c- ]|\xc2[\x85\xa0]|\xe1\x9a\x80|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]|\xe2\x81\x9f|\xe3\x80\x80)*+"
)

Index = npt.NDArray[Any]


def max_part_bytes() -> int:
    """A longer document is a part of its own, and is encoded in sections."""
    return 4 * PART_BYTES


class Span(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pack: str
    offset: int
    text_bytes: int
    text_checksum: int
    index_bytes: int
    index_checksum: int
    n_docs: int
    digest: bytes  # Of its documents' hashes.
    ends_part: bool  # False where only the task ended; the next task's first span goes on with the part.
    first_line: int = 0  # To add to the lines in the index, for a later slice of a file.
    keep: bytes = b""  # With `dedup`, a bit for each document, if any is dropped.


class Pack(msgspec.Struct, array_like=True, gc=False):
    name: str
    spans: list[Span]
    n_lines: int
    tally: dict[str, int]
    size_classes: dict[int, int]  # How many documents have each bit length of size.
    first_members: dict[str, str]
    failure: Problem | None = None


class PackWriter:
    """Cuts documents into spans by their hashes, so that the same text gets the same borders wherever it stands."""

    def __init__(self, fd: int, name: str, tally: Counter[str], *, dedup: bool) -> None:
        self._fd, self._name, self._tally, self._dedup = fd, name, tally, dedup
        self._size = 0
        self._spans: list[Span] = []
        self._size_classes: Counter[int] = Counter()
        self._names: list[str] = []
        self._texts: list[bytes] = []
        self._lines: list[int] = []
        self._counts: list[int] = []  # How many of the texts each of the last names has.
        self._n_waiting_bytes = 0
        self._start_span()

    def add(self, texts: list[bytes], lines: Sequence[int], file_name: str) -> None:
        self._names.append(file_name)
        self._counts.append(len(texts))
        self._texts += texts
        self._lines += lines
        self._n_waiting_bytes += sum(map(len, texts)) + 64
        if self._n_waiting_bytes > _FLUSH_BYTES:
            self._flush()

    def finish(self, n_lines: int = 0, first_members: dict[str, str] | None = None) -> Pack:
        self._flush()
        self._end_span(ends_part=False)
        members = {printable(archive): printable(member) for archive, member in (first_members or {}).items()}
        pack = Pack(self._name, self._spans, n_lines, dict(self._tally), dict(self._size_classes), members)
        summary = msgspec.msgpack.encode(pack)
        self._append(summary + _FOOTER.pack(xxhash.xxh3_64_intdigest(summary), len(summary)))
        return pack

    def _flush(self) -> None:
        texts, index = self._texts, np.zeros(len(self._texts), INDEX)
        index["line"] = self._lines
        index["file"] = np.repeat(np.arange(len(self._names) - len(self._counts), len(self._names)), self._counts)
        self._texts, self._lines, self._counts, self._n_waiting_bytes = [], [], [], 0
        if any(map(_BLANK.fullmatch, texts)):
            kept = [at for at, text in enumerate(texts) if not _BLANK.fullmatch(text)]
            self._tally["empty"] += len(texts) - len(kept)
            texts, index = [texts[at] for at in kept], index[kept]
        index["size"] = sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        index["hash"] = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))
        if self._dedup:  # Among a billion documents, 64 bits alone would drop an innocent one in every 30 builds.
            index["second_hash"] = np.fromiter(map(xxhash.xxh32_intdigest, texts), np.uint32, len(texts))
        classes, counts = np.unique(np.frexp(sizes)[1], return_counts=True)
        self._size_classes.update(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
        self._cut(texts, index, sizes + len(BORDER))

    def _cut(self, texts: list[bytes], index: Index, sizes: npt.NDArray[np.int64]) -> None:
        ends = np.cumsum(sizes)
        # Each byte has the same chance to end a part.
        chosen = np.flatnonzero(index["hash"] % np.uint64(PART_BYTES) < sizes.astype(np.uint64))
        start = 0
        while start < len(texts):
            before = ends[start] - sizes[start] - self._text_bytes
            least = PART_BYTES // 32 if self._spans else 0  # The first span may go on with an earlier task's part.
            earliest = max(int(np.searchsorted(ends, before + least)), start)
            by_hash = next(iter(chosen[np.searchsorted(chosen, earliest) :]), len(texts))
            by_size = int(np.searchsorted(ends, before + max_part_bytes(), side="right"))
            if by_size == start and not self._index:
                by_size += 1  # A document that is too long for any part.
            stop = min(by_hash + 1, by_size)
            self._write(texts[start:stop], index[start:stop])
            if stop < len(texts) or by_hash < stop:
                self._end_span(ends_part=True)
            start = stop

    def _write(self, texts: list[bytes], index: Index) -> None:
        if texts:
            for data in (BORDER, *texts) if len(texts) == 1 else (BORDER.join([b"", *texts]),):  # One may be huge.
                self._append(data)
                self._text_bytes += len(data)
                self._checksum.update(data)
            self._index.append(index)

    def _append(self, data: bytes) -> None:
        write_at(self._fd, data, self._size)
        self._size += len(data)

    def _start_span(self) -> None:
        self._offset, self._text_bytes = self._size, 0
        self._checksum = xxhash.xxh3_64()
        self._index: list[Index] = []

    def _end_span(self, *, ends_part: bool) -> None:
        if not self._index:
            return
        index = np.concatenate(self._index)
        first, last = int(index["file"][0]), int(index["file"][-1])
        index["file"] -= first
        stored = index.tobytes() + os.fsencode("\0".join(self._names[first : last + 1]))
        self._append(stored)
        self._spans.append(
            Span(
                self._name,
                self._offset,
                self._text_bytes,
                self._checksum.intdigest(),
                len(stored),
                xxhash.xxh3_64_intdigest(stored),
                len(index),
                digest_of(index),
                ends_part,
            )
        )
        self._names[:last] = [""] * last  # An archive can have millions.
        self._start_span()


def digest_of(index: Index) -> bytes:
    return xxhash.xxh3_128_digest(index["hash"].tobytes())


def read_summary(path: Path) -> Pack | None:
    """The summary of a pack that an earlier run finished, if there is one."""
    try:
        with path.open("rb") as file:
            file.seek(-_FOOTER.size, os.SEEK_END)
            checksum, size = _FOOTER.unpack(file.read())
            file.seek(-_FOOTER.size - size, os.SEEK_END)
            summary = file.read(size)
    except (OSError, ValueError):
        return None
    return msgspec.msgpack.decode(summary, type=Pack) if xxhash.xxh3_64_intdigest(summary) == checksum else None


def read_index(folder: Path, span: Span) -> tuple[Index, bytes]:
    """The index of the span's documents, dropped ones too, and their files' names between NULs."""
    stored = _read(folder, span, span.offset + span.text_bytes, span.index_bytes, span.index_checksum)
    return np.frombuffer(stored, INDEX, span.n_docs), stored[span.n_docs * INDEX.itemsize :]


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
    """Bytes counted from the span's first document, unchecked: `check_text` covers them."""
    return _read(folder, span, span.offset + len(BORDER) + start, stop - start, None)


def check_text(folder: Path, span: Span) -> None:
    checksum = xxhash.xxh3_64()
    for at in range(0, span.text_bytes, 1 << 20):
        checksum.update(_read(folder, span, span.offset + at, min(1 << 20, span.text_bytes - at), None))
    if checksum.intdigest() != span.text_checksum:
        raise discard(folder, span)


def release(folder: Path, span: Span) -> None:
    """Free the page cache that an encoded span holds, for its ids to take."""
    with descriptor(folder / span.pack) as fd:
        release_cache(fd, span.offset, span.text_bytes + span.index_bytes)


def discard(folder: Path, span: Span) -> Damaged:
    (folder / span.pack).unlink(missing_ok=True)
    return Damaged(f"{folder} was damaged. The damaged part is discarded; run again to read it from its source.")


def _read(folder: Path, span: Span, offset: int, n_bytes: int, checksum: int | None) -> bytes:
    try:
        with open(folder / span.pack, "rb", buffering=1 << 12) as file:
            file.seek(offset)
            data = file.read(n_bytes)
    except FileNotFoundError:
        raise discard(folder, span) from None
    if len(data) != n_bytes or (checksum is not None and xxhash.xxh3_64_intdigest(data) != checksum):
        raise discard(folder, span)
    return data
