"""A corpus as it is stored: its documents in order, in parts, and where each came from."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from tok_assets.corpus import segments
from tok_assets.corpus.segments import Groups, Index, Segment, Span
from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.sources.documents import BORDER, Document, Texts
from tok_assets.sources.listing import File
from tok_assets.sources.settings import Role


class Part(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The unit of encoding and reuse: a few megabytes of whole documents, named by their text alone."""

    digest: bytes
    n_docs: int
    n_bytes: int
    spans: tuple[Span, ...]

    @classmethod
    def of(cls, folder: Path, spans: list[Span]) -> Self:
        first = spans[0]
        if len(spans) == 1 and not first.keep:
            return cls(first.digest, first.n_docs, first.text_bytes - first.n_docs * len(BORDER), (first,))
        index = cls(b"", 0, 0, tuple(spans)).index(folder)
        return cls(segments.digest_of(index), len(index), int(index["size"].sum()), tuple(spans))

    def without(self, folder: Path, numbers: Int64s) -> Self:
        spans = []
        for span in self.spans:
            if len(own := numbers[(numbers >= 0) & (numbers < span.n_kept)]):
                keep = np.zeros(span.n_docs, np.bool_)
                keep[np.delete(np.arange(span.n_docs)[segments.kept_of(span)], own)] = True
            spans.append(msgspec.structs.replace(span, keep=np.packbits(keep).tobytes()) if len(own) else span)
            numbers = numbers - span.n_kept
        return self.of(folder, spans)

    @property
    def is_long_document(self) -> bool:
        return self.n_bytes > segments.max_part_bytes() and self.spans[0].n_docs == 1 == len(self.spans)

    def read(self, folder: Path) -> tuple[Texts, Index]:
        pieces = [segments.read_texts(folder, span) for span in self.spans]
        if len(pieces) == 1:
            return pieces[0]
        texts, indexes = zip(*pieces, strict=True)
        joined = Texts(b"".join(text.data for text in texts), np.concatenate([text.sizes for text in texts]))
        return joined, segments.joined_index(indexes)

    def fields(self, folder: Path) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for span in self.spans:
            own, kept = msgspec.json.Decoder().decode_lines(segments.read_fields(folder, span)), segments.kept_of(span)
            rows += own if isinstance(kept, slice) else itertools.compress(own, kept)
        return rows

    def index(self, folder: Path) -> Index:
        indexes = [segments.read_index(folder, span)[0][segments.kept_of(span)] for span in self.spans]
        return segments.joined_index(indexes)

    def document(self, folder: Path, number: int, max_bytes: int | None = None) -> Document:
        for span in self.spans:
            index, names = segments.read_index(folder, span)
            kept = np.arange(span.n_docs)[segments.kept_of(span)]
            if number < len(kept):
                at = int(kept[number])
                start, size = int(index["size"][:at].sum()) + at * len(BORDER), int(index["size"][at])
                text = segments.read_range(folder, span, start, start + min(size, max_bytes or size))
                return Document(text.decode(errors="ignore"), *segments.origin(span, index, names, at))
            number -= len(kept)
        raise IndexError("no such document")


def fingerprint_of(parts: list[Part]) -> str:
    return fingerprint([part.digest for part in parts])


class Manifest(msgspec.Struct, rename={"role": "split"}):
    """What is stored about a corpus besides its segments. Earlier releases wrote these too, so add only defaults."""

    signature: str  # `Source.signature` when it was read.
    rules: str  # `Source.rules` when it was read.
    fingerprint: str  # It covers the documents alone.
    role: Role
    family: str
    source_bytes: int
    tally: dict[str, int]
    groups: Groups
    parts: list[Part]
    location: str = ""  # As `Source.location`. Release 0.1.0 did not store it.
    fields: tuple[str, ...] = ()  # The fields of a record that are stored beside its text.


@dataclass(frozen=True)
class Corpus:
    name: str
    folder: Path
    manifest: Manifest

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @functools.cached_property
    def version(self) -> str:
        """Unlike `fingerprint`, this also changes with the role, the settings and the documents' origins."""
        return fingerprint(self.fingerprint, self.manifest.signature)

    def with_parts(self, parts: list[Part]) -> "Corpus":
        manifest = msgspec.structs.replace(self.manifest, parts=parts, fingerprint=fingerprint_of(parts))
        return Corpus(self.name, self.folder, manifest)

    def without(self, numbers: Int64s) -> "Corpus":
        """The corpus less the documents with these rising numbers. A part that loses none keeps its digest."""
        if not len(numbers):
            return self
        parts, cuts = [], numbers.searchsorted(self.starts)
        for part, start, low, high in zip(self.manifest.parts, self.starts, cuts, cuts[1:], strict=False):
            if high - low < part.n_docs:
                parts.append(part.without(self.folder, numbers[low:high] - start) if high > low else part)
        return self.with_parts(parts)

    @property
    def tally(self) -> Counter[str]:
        """How many documents were empty or skipped, how many files passed over, and so on."""
        return Counter(self.manifest.tally)

    @property
    def holds_conversations(self) -> bool:
        return bool(self.manifest.tally.get("conversations"))

    @functools.cached_property
    def starts(self) -> Int64s:
        """The number of each part's first document, and then the number of documents."""
        return offsets([part.n_docs for part in self.manifest.parts])

    @property
    def n_docs(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def n_bytes(self) -> int:
        return sum(part.n_bytes for part in self.manifest.parts)

    def indexes(self) -> Iterator[Index]:
        return (part.index(self.folder) for part in self.manifest.parts)

    def spans(self) -> list[Span]:
        return [span for part in self.manifest.parts for span in part.spans]

    def segments(self) -> Iterator[Segment]:
        return (segment for group in self.manifest.groups.values() for segment in group)

    def files(self) -> list[File] | None:
        """The files that it was read from, or None if a segment that lists some of them is damaged."""
        files: list[File] = []
        for group in self.manifest.groups.values():
            if not (summary := segments.read_summary(self.folder / group[0].name)):
                return None
            paths, sizes, stamps = summary.files
            files += map(File, map(os.fsdecode, paths), sizes, stamps)
        return files

    def texts(self) -> Iterator[bytes]:
        """Every document in order, in UTF-8."""
        for part in self.manifest.parts:
            yield from part.read(self.folder)[0].each()

    def document(self, number: int, max_bytes: int | None = None) -> Document:
        """Document `number`, from 0, or its first `max_bytes`."""
        if not 0 <= number < self.n_docs:
            raise IndexError("no such document")
        at = int(self.starts.searchsorted(number, "right")) - 1
        return self.manifest.parts[at].document(self.folder, number - int(self.starts[at]), max_bytes)
