"""A quick look at a source of any size: its first documents, and how much text it holds."""

import dataclasses
import io
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from tok_assets.sources.conversations import is_conversation
from tok_assets.sources.discovery import Source
from tok_assets.sources.documents import Batch, Document
from tok_assets.sources.listing import File
from tok_assets.sources.opening import open_file
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.reading import read_entry
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import HEAD_BYTES

N_FIRST = 3
N_SAMPLED_FILES = 8
LEAST_TEXT_BYTES, MOST_TEXT_BYTES = 4 << 20, 256 << 20  # This much text is read from each sampled file.
# The files share this time to read beyond the least, since a shard's first 4 MiB compress 15% worse than the whole.
SECONDS = 2.0
SOURCE_BYTES = 64 << 20  # No file is read further, even if it has given no document.
SAMPLE_BYTES = 1 << 17  # Of each sampled file's text, this much is kept to count tokens on.


@dataclass
class Preview:
    first: list[Document] = field(default_factory=list)
    sample: list[bytes] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    n_bytes: float = 0  # This and `n_docs` are estimates for the whole source.
    n_docs: float = 0


class _Step(NamedTuple):
    """The next documents of a file, and how many of its bytes had to be read to get this far."""

    batch: Batch
    n_read: int


def preview(source: Source) -> Preview:
    """Read the start of the first files, and of files spread evenly by size."""
    result = Preview()
    for file in source.files[:20]:
        if len(result.first) < N_FIRST and not result.problems:
            with closing(_read(source, file, result.problems)) as steps:
                result.first += islice(_documents(steps), N_FIRST - len(result.first))
    passed = taken = 0
    for file in source.files:
        passed += file.size
        if (due := passed * N_SAMPLED_FILES // max(source.n_bytes, 1)) > taken:
            share, taken = (due - taken) / N_SAMPLED_FILES, due
            with closing(_read(source, file, result.problems)) as steps:
                bytes_per_byte, docs_per_byte = _measure(steps, share * SECONDS, result.sample)
            result.n_bytes += bytes_per_byte * share * source.n_bytes
            result.n_docs += docs_per_byte * share * source.n_bytes
    return result


def starts_with_conversation(source: Source) -> bool:
    """A quick guess at what a source holds, from its first document."""
    for file in source.files[:1]:
        with closing(_read(source, file, [])) as steps:
            return any(is_conversation(document.text.encode()) for document in islice(_documents(steps), 1))
    return False


def _documents(steps: Iterable[_Step]) -> Iterator[Document]:
    for step in steps:
        for text, line in zip(step.batch.texts, step.batch.lines, strict=True):
            if text.strip():
                yield Document(text[: _kept(text, 1000)].decode(errors="ignore"), step.batch.files[0], line)


def _kept(text: bytes, n_bytes: int) -> int:
    """How much of a document to keep. A conversation can only be rendered whole."""
    return len(text) if is_conversation(text) else n_bytes


def _measure(steps: Iterable[_Step], seconds: float, sample: list[bytes]) -> tuple[float, float]:
    """The bytes of text, and the documents, that each byte of a file gives. Its first texts are added to `sample`."""
    n_bytes = n_docs = n_read = 0
    deadline = time.monotonic() + seconds
    for step in steps:
        # A reader takes a block or a row group ahead. Only when it goes back for more has that become text.
        has_enough = n_bytes > LEAST_TEXT_BYTES and time.monotonic() >= deadline
        if (has_enough and step.n_read > n_read) or n_bytes > MOST_TEXT_BYTES:
            break
        n_read = step.n_read
        for text in filter(bytes.strip, step.batch.texts):
            if n_bytes < SAMPLE_BYTES:
                sample.append(text[: _kept(text, SAMPLE_BYTES)].decode(errors="ignore").encode())
            n_bytes += len(text)
            n_docs += 1
    return (n_bytes / n_read, n_docs / n_read) if n_read else (1.0, 0.0)


def _read(source: Source, file: File, problems: list[Problem]) -> Generator[_Step, None, None]:
    """Read a file up to its first fault, which is added to `problems`."""
    settings = dataclasses.replace(source.settings, join_rows=False, on_error="fail")
    reading = Reading(settings, report=lambda _: None, is_dataset=source.is_dataset, is_preview=True)
    try:
        with open_file(source.address, file) as stream, suppress(_Enough):
            meter = _Metered(stream)
            for batch in read_entry(file.path, io.BufferedReader(meter, HEAD_BYTES), file.size, reading, 0):
                yield _Step(batch, meter.n_bytes)
            yield _Step(reading.batch([], []), file.size)  # Other columns of a Parquet file, for one, are never read.
    except BadInput as error:
        if error.problem not in problems:
            problems.append(error.problem)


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
