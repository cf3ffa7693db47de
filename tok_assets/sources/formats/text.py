"""Text files: one document each, or split at markers, lines or paragraphs."""

import functools
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tok_assets.sources import names
from tok_assets.sources.documents import Batch
from tok_assets.sources.settings import END_OF_TEXT, ReadSettings
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import (
    MAX_DOCUMENT_BYTES,
    FindPlace,
    after_last_line,
    byte_borders,
    chunks,
    count_lines,
    first_bad_byte,
    only_utf8,
    too_large,
)

_MANY_MARKERS = 20
_BLANK_LINE = re.compile(rb"\n[ \t]*\r?\n")
_BETWEEN_PARAGRAPHS = re.compile(rb"(\n(?:[ \t]*+\n)++)")
_LEADING_BLANK_LINES = re.compile(rb"(?:[ \t]*+\n)*+")


_Found = tuple[list[bytes], Any]  # Texts, and the list or range of the lines on which they start.


def marker_for(path: str, settings: ReadSettings) -> bytes:
    default = END_OF_TEXT if names.extension(names.unwrap(path)[0]) == "txt" else ""
    return (default if settings.marker is None else settings.marker).encode()


def borders(stream: io.BufferedReader, size: int, step: int, reading: Reading) -> list[int]:
    marker = marker_for(reading.file, reading.settings)
    return [] if b"\n" in marker else byte_borders(stream, size, step, _border_finder(reading.settings.split, marker))


def _border_finder(split: str, marker: bytes) -> FindPlace:
    """A function that finds a place in a block at which the text can be divided without changing its documents."""
    if split == "line":
        return after_last_line
    return functools.partial(_before_marker if split == "file" else _after_paragraph, marker)


def read(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    split, marker = reading.settings.split, marker_for(reading.file, reading.settings)
    if has_header := split == "line" and reading.settings.header and reading.at_start:
        reading.pass_over(reading.file, "header", line=1)
    find_pause = functools.partial(_inside_document, marker) if split == "file" else None
    long: _LongDocument | None = None
    for chunk in chunks(stream, _border_finder(split, marker), reading, find_pause):
        data, line, goes_on = chunk.data, chunk.line, chunk.goes_on
        if line == 1 and reading.at_start and not marker and reading.settings.marker is None:
            _refuse_unused_markers(data, reading)
        if line == 1 and has_header:
            data, line = data.partition(b"\n")[2], line + 1
        if _has(data, marker):
            (texts, lines), chunk.next_line = _split_at_markers(data, line, marker, reading)
        elif data or (line == 1 and not reading.share):  # An empty file counts as an empty document.
            texts, lines = _SPLITTERS[split](data, line)
            if split == "line" and data.endswith(b"\n"):
                chunk.next_line = line + len(texts)
        else:
            continue
        if long:
            is_last = len(texts) > 1 or not goes_on
            yield from long.piece(texts.pop(0), lines.pop(0), is_last=is_last)
            if not is_last:
                continue
        long, opening = (_LongDocument(reading, lines.pop()), texts.pop()) if goes_on else (None, b"")
        is_valid = first_bad_byte(data) is None
        yield reading.batch(texts, lines) if is_valid else only_utf8(texts, lines, reading, by_line=True)
        if long:
            yield from long.piece(opening, long.line, is_last=False)


def _refuse_unused_markers(data: bytes, reading: Reading) -> None:
    """Outside .txt files the marker is plain text, but where it ends many lines it likely divides documents."""
    if _has(data, END_OF_TEXT.encode()) and data.count(f"{END_OF_TEXT}\n".encode()) >= _MANY_MARKERS:
        fix = f'Set marker = "{END_OF_TEXT}" to divide documents there, or marker = "" to keep it as text.'
        raise reading.refusal(f"{END_OF_TEXT} ends many of its lines", fix)


@dataclass
class _LongDocument:
    reading: Reading
    line: int
    n_bytes: int = 0
    is_sound: bool = True

    def piece(self, text: bytes, line: int, *, is_last: bool) -> Iterator[Batch]:
        """Yield the next piece, unless it or an earlier one holds bytes that are not UTF-8."""
        self.n_bytes += len(text)
        if self.n_bytes > MAX_DOCUMENT_BYTES:
            raise too_large(self.reading, self.line)
        self.is_sound = self.is_sound and bool(only_utf8([text], [line], self.reading, by_line=True).texts)
        if self.is_sound:
            yield Batch([text], [self.line], [self.reading.file], {}, self.n_bytes > len(text), not is_last)


def is_one_document(data: bytes, marker: bytes) -> bool:
    """Whether `read`, splitting by file, would give these bytes as they stand."""
    return b"\r" not in data and not _has(data, marker) and first_bad_byte(data) is None


def _has(data: bytes, marker: bytes) -> bool:
    return bool(marker) and marker[0] in data and marker in data  # A single byte is found much faster.


def _split_at_markers(chunk: bytes, line: int, marker: bytes, reading: Reading) -> tuple[_Found, int]:
    """The documents of a chunk that holds markers, and the line on which the chunk ends."""
    texts: list[bytes] = []
    lines: list[int] = []
    stretches = chunk.split(marker)
    reading.tally["markers"] += len(stretches) - 1
    split, marker_lines = _SPLITTERS[reading.settings.split], marker.count(b"\n")
    for at, stretch in enumerate(stretches):
        if at and stretch.startswith(b"\n"):
            stretch, line = stretch[1:], line + 1
        if stretch:
            found = split(stretch, line)
            texts += found[0]
            lines += found[1]
        line += count_lines(stretch) + marker_lines
    return (texts, lines), line - marker_lines


def _whole(text: bytes, line: int) -> _Found:
    return [text], [line]


def _lines(text: bytes, line: int) -> _Found:
    texts = text.split(b"\n")
    if len(texts) > 1 and not texts[-1]:
        texts.pop()
    return texts, range(line, line + len(texts))


def _paragraphs(text: bytes, line: int) -> _Found:
    start = _LEADING_BLANK_LINES.match(text).end()  # type: ignore[union-attr]
    line += text.count(b"\n", 0, start)
    # The two added line ends make the last paragraph end like any other.
    pieces = _BETWEEN_PARAGRAPHS.split(text[start:] + b"\n\n")
    texts, lines = pieces[:-1:2], []
    for paragraph, border in zip(texts, pieces[1::2], strict=True):
        lines.append(line)
        line += paragraph.count(b"\n") + border.count(b"\n")
    return (texts, lines) if start < len(text) or not text else ([], [])


_SPLITTERS = {"file": _whole, "line": _lines, "paragraph": _paragraphs}


def _before_marker(marker: bytes, block: bytes) -> int:
    at = block.rfind(marker) if _has(block, marker) else -1
    # In `=====`, reading from the left finds the marker `===` at another place than `rfind` does.
    while at >= len(marker) and (earlier := block.find(marker, at - len(marker) + 1, at + len(marker) - 1)) >= 0:
        at = earlier
    return at if at >= len(marker) else 0


def _inside_document(marker: bytes, block: bytes) -> int:
    """A place between two characters, with text on each side that no marker can take."""
    at = len(block) - len(marker) - 1
    while at > 0 and 0x80 <= block[at] < 0xC0:
        at -= 1
    return at if at > len(marker) + 1 and not _has(block, marker) else 0


def _after_paragraph(marker: bytes, block: bytes) -> int:
    blank = _BLANK_LINE.search(block, max(len(block) - (1 << 14), 0)) or _BLANK_LINE.search(block)
    return blank.start() + 1 if blank else _before_marker(marker, block)
