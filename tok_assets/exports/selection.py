"""The documents of one split of an export, in their final order, and how their ids are read.

Ids are read with `pread`, which keeps the process small however much it reads. Only many spans
close together go through the mapping, since a system call for each would cost more than the copy.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from operator import itemgetter

import numpy as np

from tok_assets.errors import UserError
from tok_assets.exports.scattered import read_scattered
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.training import ranges
from tok_assets.training.ranges import Ranges, offsets
from tok_assets.training.reader import Documents, TokenFile
from tok_assets.training.shuffle import shuffled

BATCH_DOCS = 1 << 15
CHUNK_TOKENS = 1 << 20  # Large enough to hide its way from one thread to the other, and still in the processor's cache.
FEW_SPANS = 64
MAPPED_BYTES = 16 << 20


@dataclass(frozen=True)
class Batch:
    """Documents that follow each other in the export: each one's file, number there, and span of own ids."""

    files: Sequence[TokenFile]
    sources: Int64s
    numbers: Int64s
    starts: Int64s
    stops: Int64s

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.files, self.sources[rows], self.numbers[rows], self.starts[rows], self.stops[rows])

    @property
    def sizes(self) -> Int64s:
        """Each document's tokens, with its separator and start token."""
        return self.stops - self.starts + self.files[0].n_leading

    def stream(self) -> Iterator[Ids]:
        """`SEP [BOS] doc SEP [BOS] doc ...`, in chunks of bounded size."""
        spans = Ranges(self.starts - self.files[0].n_leading, self.stops)
        with ThreadPoolExecutor(1) as reader:  # The next chunk is read while this one is written.
            chunks = (reader.submit(self._chunk, spans, start) for start in range(0, spans.size, CHUNK_TOKENS))
            never_awaited = Future[Ids]()  # Gives the last chunk a successor.
            yield from (chunk.result() for chunk, _ in pairwise(chain(chunks, [never_awaited])))

    def heads(self, length: int) -> tuple[Ids, Int64s]:
        """At most `length` own ids of each document, end to end, and how many each has."""
        lengths = np.minimum(self.stops - self.starts, length)
        return self._read(self.sources, self.starts, self.starts + lengths), lengths

    def documents(self) -> Iterator[Ids]:
        """Each document's own ids."""
        chunk_numbers = offsets(self.sizes)[:-1] // CHUNK_TOKENS
        for first, beyond in pairwise([0, *np.flatnonzero(np.diff(chunk_numbers)) + 1, len(self)]):
            some = self[first:beyond]
            ids = self._read(some.sources, some.starts, some.stops)
            yield from (ids[start:stop] for start, stop in pairwise(offsets(some.stops - some.starts).tolist()))

    def _chunk(self, spans: Ranges, start: int) -> Ids:
        file, stop = self.files[0], min(start + CHUNK_TOKENS, spans.size)
        rows, starts, stops = spans.pieces(np.array([start]), np.array([stop]))
        ids = self._read(self.sources[rows], starts, stops)
        # The tail of a document that a split has cut is preceded by text, not by these.
        for offset, token_id in enumerate((file.separator, file.bos)[: file.n_leading]):
            places = spans.offsets[rows] + offset
            ids[places[(start <= places) & (places < stop)] - start] = token_id
        return ids

    def _read(self, sources: Int64s, starts: Int64s, stops: Int64s) -> Ids:
        """Spans end to end. Those that touch in a file are read as one."""
        apart = (starts[1:] != stops[:-1]) | (sources[1:] != sources[:-1])
        opens, closes = np.append(True, apart), np.append(apart, True)
        sources, starts, stops = sources[opens], starts[opens], stops[closes]

        dtype = self.files[0].tokens.dtype
        nearby = (sources == sources[0]).all() and (stops.max() - starts.min()) * dtype.itemsize <= MAPPED_BYTES
        if nearby and len(starts) > FEW_SPANS:
            file = self.files[sources[0]]
            joined = bytearray().join(map(file.tokens.data.__getitem__, map(slice, starts.tolist(), stops.tolist())))
            file.mapped.release_pages()
            return np.frombuffer(joined, dtype)

        fds, bases = np.array([(f.mapped.fileno(), f.mapped.places["tokens"].offset) for f in self.files]).T
        n_bytes, places = (stops - starts) * dtype.itemsize, bases[sources] + starts * dtype.itemsize
        data = read_scattered(fds[sources].tolist(), places.tolist(), n_bytes.tolist())
        if len(data) != n_bytes.sum():
            raise UserError("A tokens file is shorter than its index says. Run `tok-assets verify` to find it.")
        return np.frombuffer(data, dtype)


@dataclass(frozen=True)
class Selection:
    name: str  # train, val or test
    corpora: Sequence[Documents]
    seed: int | None  # None keeps the order.
    max_tokens: int  # 0 takes all.

    @property
    def file(self) -> TokenFile:
        """One of the files. They agree on everything that concerns the ids."""
        return self.corpora[0].file

    @property
    def n_tokens(self) -> int:
        n_tokens = sum(corpus.n_tokens for corpus in self.corpora)
        return min(n_tokens, self.max_tokens or n_tokens)

    def batches(self) -> Iterator[Batch]:
        return _within_budget(self._all_batches(), self.max_tokens) if self.max_tokens else self._all_batches()

    def shards(self, shard_tokens: int) -> Iterator[Iterator[Batch]]:
        """Runs of whole documents with at most `shard_tokens`, but for a document that alone has more."""
        if not shard_tokens:
            return iter([self.batches()])
        numbered = _number_shards(self.batches(), shard_tokens)
        return (map(itemgetter(1), shard) for _, shard in groupby(numbered, itemgetter(0)))

    def _all_batches(self) -> Iterator[Batch]:
        files = [corpus.file for corpus in self.corpora]
        borders = offsets(np.array([len(corpus) for corpus in self.corpora]))
        n_docs = int(borders[-1])
        for picks in ranges.batches(n_docs, BATCH_DOCS):
            if self.seed is not None:
                picks = shuffled(picks, n_docs, self.seed)
            sources = borders.searchsorted(picks, "right") - 1
            numbers, starts, stops = np.empty((3, len(picks)), np.int64)
            for source in np.flatnonzero(np.bincount(sources)).tolist():
                corpus, rows = self.corpora[source], np.flatnonzero(sources == source)
                indices = picks[rows] - borders[source]
                numbers[rows], (starts[rows], stops[rows]) = corpus.numbers(indices), corpus.spans(indices)
                corpus.file.mapped.release_pages()
            yield Batch(files, sources, numbers, starts, stops)


def _within_budget(batches: Iterable[Batch], n_left: int) -> Iterator[Batch]:
    """The last document is cut to fit, since one alone can be larger than the budget."""
    for batch in batches:
        begins = offsets(batch.sizes)
        if begins[-1] <= n_left:
            n_left -= int(begins[-1])
            yield batch
            continue
        n_whole = int(begins.searchsorted(n_left, "right")) - 1
        n_ids = n_left - int(begins[n_whole]) - batch.files[0].n_leading
        if n_ids > 0:
            batch.stops[n_whole] = batch.starts[n_whole] + n_ids
            yield batch[: n_whole + 1]
        elif n_whole:
            yield batch[:n_whole]
        return


def _number_shards(batches: Iterable[Batch], shard_tokens: int) -> Iterator[tuple[int, Batch]]:
    shard, n_used = 0, 0
    for batch in batches:
        begins, first = offsets(batch.sizes), 0
        while first < len(batch):
            beyond = int(begins.searchsorted(begins[first] + shard_tokens - n_used, "right")) - 1
            if beyond <= first and n_used:
                shard, n_used = shard + 1, 0
                continue
            beyond = max(beyond, first + 1)
            yield shard, batch[first:beyond]
            n_used += int(begins[beyond] - begins[first])
            first = beyond
