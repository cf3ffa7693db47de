"""WikiExtractor's files, in which each document stands between a `<doc …>` line and a `</doc>` line."""

import io
import re
from collections.abc import Iterator

from tok_assets.sources.documents import Batch
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import chunks, count_lines, only_utf8

# A title may hold `>` or a quote. The tag must end at the first `">`, or text after it would be taken for a part of it.
_OPENING = re.compile(rb'\s*+<doc (?:(?:(?!">)[^\n])*+"|[^\n>]*+)>[ \t]*\n')
_LATER_OPENING = re.compile(rb"\n<doc \w+=")
_CLOSING = b"\n</doc>"


def read(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    for chunk in chunks(stream, _after_last_document, reading):
        texts, lines, line = [], [], chunk.line
        *elements, rest = chunk.data.split(_CLOSING)
        for element in elements:
            element += b"\n"  # This line end belongs to the document's last line.
            opening = _OPENING.match(element)
            if opening and not _LATER_OPENING.search(element, opening.end() - 1):
                texts.append(element[opening.end() :])
                lines.append(line + opening[0].count(b"\n"))
            else:
                _reject(element, line, reading)
            line += count_lines(element)
        if rest.strip():
            _reject(rest, line, reading)
        yield only_utf8(texts, lines, reading, by_line=True)


def _after_last_document(block: bytes) -> int:
    at = block.rfind(_CLOSING)
    return at + len(_CLOSING) if at >= 0 else 0


def _reject(text: bytes, line: int, reading: Reading) -> None:
    line += text.count(b"\n", 0, len(text) - len(text.lstrip()))
    reading.reject_record(line, "text that is not between a <doc> line and its </doc>", "Extract the file again.")
