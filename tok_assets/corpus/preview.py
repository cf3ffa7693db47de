"""A quick look at a source of any size: its first documents, and how much text it holds."""

import dataclasses
import io
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tok_assets.corpus.listing import File, open_file
from tok_assets.corpus.model import Document
from tok_assets.corpus.problems import BadInput, Problem, Reading
from tok_assets.corpus.reading import read_entry
from tok_assets.corpus.sources import Source
from tok_assets.corpus.streams import HEAD_BYTES

N_FIRST = 3
N_SAMPLED_FILES = 8
TEXT_BYTES = 4 << 20  # From each sampled file.
SOURCE_BYTES = 64 << 20  # A file that gives no document within this much is left unread.
SAMPLE_BYTES = 1 << 17  # Of each sampled file's text, this much is kept to count tokens on.


@dataclass
class Preview:
    first: list[Document] = field(default_factory=list)
    sample: list[bytes] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    n_bytes: float = 0  # Estimates for the whole source.
    n_docs: float = 0


def preview(source: Source) -> Preview:
    """Reads the start of the first files, and of files spread evenly by size."""
    result = Preview()
    for file in source.files[:20]:
        if len(result.first) < N_FIRST and not result.problems:
            _look_at(source, file, result, is_first=True)
    passed = taken = 0
    for file in source.files:
        passed += file.size
        if (due := passed * N_SAMPLED_FILES // max(source.n_bytes, 1)) > taken:
            bytes_per_byte, docs_per_byte = _look_at(source, file, result, is_first=False)
            stands_for = (due - taken) * source.n_bytes / N_SAMPLED_FILES
            result.n_bytes += bytes_per_byte * stands_for
            result.n_docs += docs_per_byte * stands_for
            taken = due
    return result


def _look_at(source: Source, file: File, result: Preview, *, is_first: bool) -> tuple[float, float]:
    """The bytes of text, and the documents, that each byte of the file gives."""
    settings = dataclasses.replace(source.settings, join_rows=False, on_error="fail")
    reading = Reading(settings, report=lambda _: None, is_dataset=source.is_dataset, is_preview=True)
    n_bytes = n_docs = n_read = 0
    try:
        with open_file(source.root, file) as stream, suppress(_Enough):
            meter = _Metered(stream)
            for texts, lines in read_entry(
                file.path, io.BufferedReader(meter, HEAD_BYTES), file.size, reading, depth=0
            ):
                for text, line in zip(texts, lines, strict=True):
                    if not text.strip():
                        continue
                    if is_first and len(result.first) < N_FIRST:
                        result.first.append(Document(text[:1000].decode(errors="ignore"), reading.file, line))
                    if not is_first and n_bytes < SAMPLE_BYTES:
                        result.sample.append(text[:SAMPLE_BYTES].decode(errors="ignore").encode())
                    n_bytes += len(text)
                    n_docs += 1
                n_read = meter.n_bytes
                if n_bytes > TEXT_BYTES or (is_first and len(result.first) == N_FIRST):
                    break
            else:
                n_read = file.size
    except BadInput as error:
        if error.problem not in result.problems:
            result.problems.append(error.problem)
    return (n_bytes / n_read, n_docs / n_read) if n_read else (1.0, 0.0)


class _Enough(Exception):
    pass


class _Metered(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self.n_bytes = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if self.n_bytes > SOURCE_BYTES:
            raise _Enough
        self.n_bytes += (n_bytes := self._stream.readinto(buffer))
        return n_bytes
