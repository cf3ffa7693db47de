"""A batch of documents on its way into an export, and how its ids are read.

Ids are read with `pread` and not through the files' mappings, which keeps the process small however much it reads.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Self, TypeVar

import numpy as np

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.page_cache import read_scattered
from tok_assets.training.reader import TokenFile

Result = TypeVar("Result")

CHUNK_TOKENS = 1 << 20  # Handing this many ids to another thread costs little, and they stay in the CPU's cache.


@dataclass(frozen=True)
class Batch:
    """Documents that follow each other in the export. Laid end to end as `SEP [BOS] doc ...`, they are its stream."""

    files: Sequence[TokenFile]
    sources: Int64s  # Each document's file, as an index into `files`.
    numbers: Int64s  # Its number in that file.
    starts: Int64s  # Where its own ids start in that file's `tokens`.
    sizes: Int64s  # Its tokens, with its separator and start token.
    loaded: Ids | None = None  # The stream, if it is in memory already.

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice) -> Self:
        first, beyond, _ = rows.indices(len(self))
        return self._rows(rows, None if self.loaded is None else self.read(self.borders[first], self.borders[beyond]))

    @cached_property
    def borders(self) -> Int64s:
        """Where each document begins in the stream, and then where the stream ends."""
        return offsets(self.sizes)

    @property
    def n_tokens(self) -> int:
        return int(self.borders[-1])

    @cached_property
    def n_leading(self) -> Int64s:
        """How many ids stand before each document's own. A chat template may leave out the start token."""
        return np.array([file.n_leading for file in self.files])[self.sources]

    def divide(self, n_tokens: int) -> Iterator[Self]:
        """Even slices of about `n_tokens`, and below twice that, except that a longer document is a slice alone."""
        n_slices = -(-self.n_tokens // n_tokens)
        even = self.borders.searchsorted(np.arange(n_slices + 1) * (self.n_tokens / n_slices) - 0.5)
        long = np.flatnonzero(self.sizes > n_tokens)
        return (self[first:beyond] for first, beyond in pairwise(np.unique(np.concatenate([even, long, long + 1]))))

    def shuffled(self, seed: Sequence[int]) -> Self:
        """The documents in a random order, read into memory."""
        if len(self) == 1:
            return self
        order = np.random.RandomState(seed).permutation(len(self))  # numpy never changes this generator's numbers.
        return self._rows(order, reorder(self.read(0, self.n_tokens), self.borders, order))

    def stream(self) -> Iterator[Ids]:
        """The stream, in chunks of bounded size."""
        starts = range(0, self.n_tokens, CHUNK_TOKENS)
        return read_ahead(partial(self.read, start, min(start + CHUNK_TOKENS, self.n_tokens)) for start in starts)

    def documents(self) -> Iterator[Ids]:
        """Each document's own ids."""
        for some in self.divide(CHUNK_TOKENS):
            ids, starts = some.read(0, some.n_tokens), some.borders[:-1] + some.n_leading
            yield from (ids[start:stop] for start, stop in zip(starts.tolist(), some.borders[1:].tolist(), strict=True))

    def read(self, start: int, stop: int) -> Ids:
        """A stretch of the stream. An id that a mask rules out stands as `~id`, so that the two move together."""
        if self.loaded is not None:
            return self.loaded[start:stop]
        first, beyond = self.borders.searchsorted(start, "right") - 1, self.borders.searchsorted(stop)
        starts = self.starts[first:beyond] - self.n_leading[first:beyond]
        stops = starts + self.sizes[first:beyond]
        starts[0] += start - self.borders[first]
        stops[-1] -= self.borders[beyond] - stop
        ids = self._read_spans("tokens", sources := self.sources[first:beyond], starts, stops)
        # The tail of a document that a split has cut is preceded in its file by text, and not by these ids.
        file = max(self.files, key=lambda file: file.n_leading)
        for offset, token_id in enumerate((file.separator, file.bos)[: file.n_leading]):
            places = self.borders[first:beyond][self.n_leading[first:beyond] > offset] + (offset - start)
            ids[places[places.searchsorted(0) : places.searchsorted(len(ids))]] = token_id
        if (has_mask := np.array([needs_mask(file) for file in self.files])).any():
            ids, own = ids.astype(np.int32), has_mask[sources]
            if own.any():
                learned = np.ones(len(ids), np.bool_)
                learned[own.repeat(stops - starts)] = self._read_spans("mask", sources[own], starts[own], stops[own])
                places = self.borders[first:beyond] - start
                learned[places[places >= 0]] = True  # A conversation's separator also ends the text before it.
                np.invert(ids, out=ids, where=~learned)
        return ids

    def _read_spans(self, name: str, sources: Int64s, starts: Int64s, stops: Int64s) -> Ids:
        """Spans end to end. Those that touch in a file are read as one."""
        apart = (starts[1:] != stops[:-1]) | (sources[1:] != sources[:-1])
        opens, closes = np.append(True, apart), np.append(apart, True)
        sources, starts, stops = sources[opens], starts[opens], stops[closes]
        dtype = self.files[sources[0]].mapped.places[name].dtype
        fds, bases = np.array([(f.mapped.fileno(), f.mapped.places.get(name, (0,))[0]) for f in self.files]).T
        n_bytes, places = (stops - starts) * dtype.itemsize, bases[sources] + starts * dtype.itemsize
        data = read_scattered(fds[sources].tolist(), places.tolist(), n_bytes.tolist())
        if len(data) != n_bytes.sum():
            raise UserError("A tokens file is shorter than its index says. Run `tok-assets verify` to find it.")
        return np.frombuffer(data, dtype)

    def _rows(self, rows: slice | Int64s, loaded: Ids | None) -> Self:
        columns = {name: getattr(self, name)[rows] for name in ("sources", "numbers", "starts", "sizes")}
        return replace(self, **columns, loaded=loaded)


def needs_mask(file: TokenFile) -> bool:
    """Whether the file holds conversations of which only some tokens are learned."""
    return file.train_on not in ("", "all")


def reorder(ids: Ids, borders: Int64s, order: Int64s) -> Ids:
    """Cut `ids` at `borders`, and join the pieces in this order. Arrow copies each piece whole; numpy goes id by id."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(borders * ids.itemsize), pa.py_buffer(ids)]
    pieces = pa.Array.from_buffers(pa.large_binary(), len(borders) - 1, buffers)
    indices = pa.Array.from_buffers(pa.int64(), len(order), [None, pa.py_buffer(order)])
    return np.frombuffer(pieces.take(indices).buffers()[2], ids.dtype, len(ids))


def read_ahead(reads: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The result of each call. The next one runs in a thread while this one is being written."""
    with ThreadPoolExecutor(1) as reader:
        never_awaited = Future[Result]()  # With this, `pairwise` yields the last call too.
        yield from (read.result() for read, _ in pairwise(chain(map(reader.submit, reads), [never_awaited])))
