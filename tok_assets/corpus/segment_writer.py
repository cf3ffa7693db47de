"""Hash documents, cut them into spans, and write them to a segment. `segments.py` has the layout."""

import os
import re
from collections import Counter, deque
from collections.abc import Sequence

import msgspec
import numpy as np
import numpy.typing as npt
import xxhash

from tok_assets.corpus import segments
from tok_assets.corpus.segments import INDEX, Index, Segment, Span
from tok_assets.errors import printable
from tok_assets.hdf5.layout import Int64s
from tok_assets.runtime.files import write_at
from tok_assets.runtime.page_cache import start_writing
from tok_assets.sources.documents import BORDER, Batch, Texts
from tok_assets.sources.listing import File, columns_of

_JSON = msgspec.json.Encoder(enc_hook=str)
_FEW_TEXTS = 256  # A batch of up to this many texts waits for others, until they add up to `_FLUSH_BYTES`.
_FLUSH_BYTES = 1 << 19
_SPACES = [space.encode() for space in map(chr, range(0x3001)) if space.isspace()]  # There is none above U+3000.
_BLANK = re.compile(rb"(?:[\t-\r\x1c- ]++|%b)*+" % b"|".join(space for space in _SPACES if len(space) > 1))
_STARTS_SPACE, _ENDS_SPACE = (np.isin(np.arange(256), [space[at] for space in _SPACES]) for at in (0, -1))


class SegmentWriter:
    """Spans end at documents chosen by their hashes, so the same text gets the same borders wherever it stands.

    A document goes through `add`, `_write_texts`, `_write_short` and `_cut`. One that is too long for a part goes
    through `_write_piece` in place of the last two.
    """

    def __init__(
        self, fd: int, name: str, tally: Counter[str], *, writes_behind: bool = False, has_fields: bool = False
    ) -> None:
        self._fd, self._name, self._tally, self._writes_behind = fd, name, tally, writes_behind
        self._spans: list[Span] = []
        self._size_classes: Counter[int] = Counter()
        self._names: list[str] = []
        self._texts: list[bytes] = []
        self._lines: list[int] = []
        self._files: list[int] = []  # For each waiting text, the place of its file in `_names`.
        self._n_waiting_bytes = 0
        self._long: xxhash.xxh3_64 | None = None  # The hash of the long document that is being written.
        self._is_blank = True
        self._has_fields = has_fields
        self._fields_to_come: deque[bytes] = deque()  # A line for each document that is added but not written yet.
        self._fields: deque[bytes] = deque()  # A line for each document that is written, until its span ends.
        self._long_fields: list[bytes] = []
        self._index: list[Index]
        self._start_span(0)

    def add(self, batch: Batch) -> None:
        texts, lines = batch.texts, batch.lines
        if batch.continues:
            return self._write_piece(texts[0], lines[0], len(self._names) - 1, goes_on=batch.goes_on)
        if self._has_fields:
            rows = zip(*batch.columns.values(), strict=True) if batch.columns else [()] * len(texts)
            self._fields_to_come += (_JSON.encode(dict(zip(batch.columns, row, strict=True))) + b"\n" for row in rows)
        waits = len(texts) <= _FEW_TEXTS and len(batch.files) == 1 and not batch.goes_on
        if not waits:
            self._flush()
        file = len(self._names)
        self._names += batch.files
        if batch.goes_on:
            return self._write_piece(texts[0], lines[0], file, goes_on=True)
        if not waits:
            numbers = np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines
            return self._write_texts(texts, numbers, np.arange(file, len(self._names)))
        self._files += [file] * len(texts)
        self._texts += texts
        self._lines += lines
        self._n_waiting_bytes += sum(map(len, texts)) + 64
        return self._flush() if self._n_waiting_bytes > _FLUSH_BYTES else None

    def finish(
        self, files: Sequence[File] = (), n_lines: int = 0, first_members: dict[str, str] | None = None
    ) -> Segment:
        self._flush()
        self._end_span(ends_part=False)
        members = {printable(archive): printable(member) for archive, member in (first_members or {}).items()}
        segment = Segment(self._name, self._spans, n_lines, dict(self._tally), dict(self._size_classes), members)
        self._write(segments.summary_of(segment, columns_of(files)))
        os.ftruncate(self._fd, self._offset + self._text_bytes)
        return segment

    def _flush(self) -> None:
        if self._long:  # A fault ended the long document before its last piece.
            self._drop_long()
        waiting = self._texts, self._lines, self._files
        self._texts, self._lines, self._files, self._n_waiting_bytes = [], [], [], 0
        if waiting[0]:
            self._write_texts(*waiting)

    def _write_piece(self, text: bytes, line: int, file: int, *, goes_on: bool) -> None:
        """Write the next piece of a long document, which is a span of its own."""
        if self._long is None:
            self._end_span(ends_part=False)
            self._long, self._is_blank = xxhash.xxh3_64(), True
            self._long_fields = _taken(self._fields_to_come, 1)
            self._write(BORDER)
        self._write(text)
        self._long.update(text)
        self._is_blank = self._is_blank and bool(_BLANK.fullmatch(text))
        if not goes_on and self._is_blank:
            self._tally["empty"] += 1
            self._drop_long()
        elif not goes_on:
            size = self._text_bytes - len(BORDER)
            self._fields += self._long_fields
            self._index = [np.array([(self._long.intdigest(), line, size, file, size)], INDEX)]
            self._end_span(ends_part=True)
            self._long = None

    def _drop_long(self) -> None:
        self._long = None
        self._start_span(self._offset)  # What follows overwrites it.

    def _write_texts(self, texts: list[bytes], lines: npt.ArrayLike, files: npt.ArrayLike) -> None:
        index = np.zeros(len(texts), INDEX)
        index["line"], index["file"], index["size"] = lines, files, np.fromiter(map(len, texts), np.int64, len(texts))
        start = 0
        for at in np.flatnonzero(index["size"] > segments.max_part_bytes()).tolist():
            self._write_short(texts[start:at], index[start:at])
            self._write_piece(texts[at], index["line"][at], index["file"][at], goes_on=False)
            start = at + 1
        self._write_short(texts[start:] if start else texts, index[start:])

    def _write_short(self, texts: list[bytes], index: Index) -> None:
        joined = Texts.of(texts, index["size"])
        blank = _blank_among(texts, joined)
        self._fields += (row for at, row in enumerate(_taken(self._fields_to_come, len(texts))) if at not in blank)
        if blank:
            self._tally["empty"] += len(blank)
            texts, index = [text for at, text in enumerate(texts) if at not in blank], np.delete(index, [*blank])
            joined = Texts.of(texts, index["size"])
        index["hash"] = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))
        index["second_hash"] = _second_hashes(joined)
        self._cut(memoryview(joined.data), index, joined.sizes + len(BORDER))

    def _cut(self, data: memoryview, index: Index, sizes: Int64s) -> None:
        ends = np.cumsum(sizes)
        # Each byte has the same chance to end a part.
        chosen = np.flatnonzero(index["hash"] % np.uint64(segments.PART_BYTES) < sizes.astype(np.uint64))
        start = 0
        while start < len(index):
            first_byte = ends[start] - sizes[start]
            before = first_byte - self._text_bytes
            least = segments.PART_BYTES // 32 if self._spans else 0  # The first span may continue an earlier part.
            earliest = max(int(np.searchsorted(ends, before + least)), start)
            by_hash = next(iter(chosen[np.searchsorted(chosen, earliest) :]), len(index))
            by_size = int(np.searchsorted(ends, before + segments.max_part_bytes(), side="right"))
            stop = min(by_hash + 1, max(by_size, start + (not self._index)))
            if stop > start:
                self._write(data[first_byte : ends[stop - 1]])
                self._index.append(index[start:stop])
            if stop < len(index) or by_hash < stop:
                self._end_span(ends_part=True)
            start = stop

    def _write(self, data: bytes | memoryview) -> None:
        write_at(self._fd, data, self._offset + self._text_bytes)
        self._text_bytes += len(data)
        self._checksum.update(data)

    def _start_span(self, offset: int) -> None:
        self._offset: int = offset
        self._text_bytes: int = 0
        self._checksum = xxhash.xxh3_64()
        self._index = []

    def _end_span(self, *, ends_part: bool) -> None:
        if not self._index:
            return
        first, last = int(self._index[0]["file"][0]), int(self._index[-1]["file"][-1])
        names = os.fsencode("\0".join(self._names[first : last + 1]))
        stored = bytearray().join([*(rows.data for rows in self._index), names])
        index = np.frombuffer(stored, INDEX, sum(map(len, self._index)))
        index["file"] -= first
        fields = b"".join(_taken(self._fields, len(index)))
        write_at(self._fd, stored, self._offset + self._text_bytes)
        write_at(self._fd, fields, self._offset + self._text_bytes + len(stored))
        if self._writes_behind:
            start_writing(self._fd, self._offset, self._text_bytes + len(stored))
        self._spans.append(
            Span(
                self._name,
                self._offset,
                self._text_bytes,
                self._checksum.intdigest(),
                len(stored),
                xxhash.xxh3_64_intdigest(stored),
                len(index),
                segments.digest_of(index),
                ends_part,
                fields_bytes=len(fields),
                fields_checksum=xxhash.xxh3_64_intdigest(fields) if fields else 0,
            )
        )
        n_by_class = np.bincount(np.frexp(index["size"])[1]).tolist()
        self._size_classes.update({size_class: count for size_class, count in enumerate(n_by_class) if count})
        self._names[:last] = [""] * last  # Free the names, of which an archive can have millions.
        self._start_span(self._offset + self._text_bytes + len(stored) + len(fields))


def _taken(rows: deque[bytes], n_rows: int) -> list[bytes]:
    return [rows.popleft() for _ in range(n_rows)] if rows else []


def _second_hashes(joined: Texts) -> npt.NDArray[np.uint32]:
    """Each text's size mixed with three of its bytes, which costs no call for each text and no second pass.

    Among a billion documents, `dedup` would drop an innocent one in every 30 builds if it went by 64 bits alone.
    """
    data, sizes = np.frombuffer(joined.data, np.uint8), joined.sizes
    starts = np.cumsum(sizes + len(BORDER)) - sizes
    hashes = sizes.astype(np.uint32)
    for shift in (1, 2, 3):
        hashes = hashes * np.uint32(0x01000193) ^ data.take(starts + (sizes >> shift))
    return hashes


def _blank_among(texts: list[bytes], joined: Texts) -> set[int]:
    """The numbers of the texts that are empty or white space. Their first and last bytes rule out nearly all."""
    data, ends = np.frombuffer(joined.data, np.uint8), np.cumsum(joined.sizes + len(BORDER))
    few = np.flatnonzero(_ENDS_SPACE.take(data.take(ends - 1)))
    few = few[_STARTS_SPACE.take(data.take(ends[few] - joined.sizes[few], mode="clip"))]
    return {*np.flatnonzero(joined.sizes == 0).tolist(), *(at for at in few.tolist() if _BLANK.fullmatch(texts[at]))}
