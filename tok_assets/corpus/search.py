"""Counts a phrase in a stored corpus. A scan is as fast as reading, so there is no index to keep up to date."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus
from tok_assets.corpus.phrase import Phrase
from tok_assets.corpus.segments import Span
from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.pool import Pool
from tok_assets.sources.conversations import words_of
from tok_assets.sources.documents import BORDER

CONTEXT_BYTES = 60


class Match(NamedTuple):
    """The first match in one document."""

    number: int
    file: str
    line: int  # Where the document starts.
    n_lines_before: int  # The line ends that stand in the document before the match.
    text: tuple[str, str, str]  # A little of what stands before it, the match itself, and a little of what follows.


class Found(NamedTuple):
    n_matches: int = 0
    n_docs: int = 0
    first: tuple[Match, ...] = ()

    def followed_by(self, other: "Found", most: int) -> "Found":
        return Found(self.n_matches + other.n_matches, self.n_docs + other.n_docs, (self.first + other.first)[:most])


class Query(NamedTuple):
    phrase: Phrase
    in_json: Phrase  # The phrase as the JSON of a stored conversation spells it.
    most: int  # How many matches to describe.

    @classmethod
    def of(cls, text: str, most: int, *, ignore_case: bool) -> "Query":
        spellings = text, msgspec.json.encode(text).decode()[1:-1]
        phrase, in_json = (Phrase.of(each, ignore_case=ignore_case) for each in spellings)
        return cls(phrase, in_json, most)


def search(corpus: Corpus, query: Query, pool: Pool) -> Found:
    spans = corpus.spans()
    numbered = list(zip(spans, offsets([span.n_kept for span in spans]).tolist(), strict=False))
    pool.expect(corpus.n_bytes)
    task = functools.partial(search_task, corpus.folder, corpus.holds_conversations, query)
    results = pool.map(task, pool.in_tasks(numbered, lambda each: each[0].text_bytes))
    return functools.reduce(lambda found, more: found.followed_by(more, query.most), results, Found())


def search_task(folder: Path, is_chat: bool, query: Query, spans: list[tuple[Span, int]]) -> Found:
    """Each span comes with the number of its first kept document."""
    found = Found()
    for span, first_number in spans:
        more = _in_span(folder, span, first_number, is_chat, query._replace(most=query.most - len(found.first)))
        found = found.followed_by(more, query.most)
    return found


def _in_span(folder: Path, span: Span, first_number: int, is_chat: bool, query: Query) -> Found:
    index, names = segments.read_index(folder, span)
    kept = np.arange(span.n_docs)[segments.kept_of(span)]
    sizes = index["size"].astype(np.int64)
    starts, sizes = (np.cumsum(sizes + len(BORDER)) - sizes)[kept], sizes[kept]
    counts, earliest = _count(folder, span, starts, sizes, query.in_json if is_chat else query.phrase)

    def read(at: int, start: int, stop: int) -> bytes:
        first = int(starts[at]) - len(BORDER)
        return segments.read_range(folder, span, first + start, first + min(stop, int(sizes[at])))

    matches: list[Match] = []
    for at in np.flatnonzero(counts)[: None if is_chat else query.most].tolist():
        text: Callable[[int, int], bytes] = functools.partial(read, at)
        if is_chat:  # The JSON has keys and roles too, so what its messages say is searched once more.
            words = words_of(text(0, int(sizes[at])))
            text, places = functools.partial(_slice, words), query.phrase.places(words)
            counts[at], earliest[at] = len(places), next(iter(places), 0)
        if counts[at] and len(matches) < query.most:
            origin = segments.origin(span, index, names, int(kept[at]))
            matches.append(Match(first_number + at, *origin, *_around(text, int(earliest[at]), query.phrase.n_bytes)))
    return Found(int(counts.sum()), int(np.count_nonzero(counts)), tuple(matches))


def _count(folder: Path, span: Span, starts: Int64s, sizes: Int64s, phrase: Phrase) -> tuple[Int64s, Int64s]:
    """For each of the documents at `starts`, how many matches it has, and the offset of its first."""
    counts, earliest = np.zeros_like(starts), np.zeros_like(starts)
    for places in _places(folder, span, phrase):
        low, high = (starts + sizes).searchsorted(places[0]), starts.searchsorted(places[-1], "right")
        firsts = places.searchsorted(starts[low:high])
        more = np.maximum(places.searchsorted(starts[low:high] + sizes[low:high] - phrase.n_bytes, "right") - firsts, 0)
        is_first = (more > 0) & (counts[low:high] == 0)
        earliest[low:high][is_first] = places[firsts[is_first]] - starts[low:high][is_first]
        counts[low:high] += more
    return counts, earliest


def _places(folder: Path, span: Span, phrase: Phrase) -> Iterator[Int64s]:
    """The offsets of the phrase in the span's text, by block. Each block's end is searched again with the next."""
    text, end = b"", 0
    for block in segments.text_blocks(folder, span):
        text, end = text[max(len(text) - phrase.n_bytes + 1, 0) :] + block, end + len(block)
        if len(places := phrase.places(text)):
            yield places + end - len(text)


def _slice(text: bytes, start: int, stop: int) -> bytes:
    return text[start:stop]


def _around(text: Callable[[int, int], bytes], offset: int, n_bytes: int) -> tuple[int, tuple[str, str, str]]:
    step = segments.BLOCK_BYTES
    n_lines = sum(text(at, min(at + step, offset)).count(b"\n") for at in range(0, offset, step))
    cuts = max(offset - CONTEXT_BYTES, 0), offset, offset + n_bytes, offset + n_bytes + CONTEXT_BYTES
    before, match, after = (text(*cuts[at : at + 2]).decode(errors="ignore") for at in range(3))
    return n_lines, (before, match, after)
