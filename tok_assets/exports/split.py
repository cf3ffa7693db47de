"""The documents of one split of an export, in their final order.

Documents are drawn in runs. A run is one document or, where documents are short, a few neighbours, because a read for
each line would take ten times as long as the rest of the export. A shuffle puts the runs of all corpora in a random
order, and then the documents within each stretch of a few million tokens, which takes the runs apart again.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from tok_assets import ranges
from tok_assets.exports.batch import Batch, read_ahead
from tok_assets.exports.report import Taken
from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import expand, offsets
from tok_assets.training.reader import Documents, TokenFile
from tok_assets.training.shuffle import shuffled

BATCH_DOCS = 1 << 17
RUN_TOKENS = 4096  # About a long article, which a shuffle does not take apart at all.
LEAST_RUNS = 4096  # A corpus gives at least this many runs, or else single documents, so that a sample stays fair.
SHUFFLED_TOKENS = 1 << 22  # The most that is shuffled in memory at a time.


class Draws:
    """The runs that give `n_wanted` tokens of one corpus: whole passes over it, and then a sample.

    The sample is the corpus's first runs, or with a seed, random ones. Its last document is cut to fit, since one
    document alone can be larger than the budget.
    """

    def __init__(self, corpus: Documents, n_wanted: int, seed: int | None, stream: int) -> None:
        self.corpus, self._seed, self._stream = corpus, seed, stream
        mean_size = corpus.n_tokens / len(corpus)
        self.run_docs = max(1, int(min(RUN_TOKENS, n_wanted / LEAST_RUNS) / mean_size))
        self._n_runs = -(-len(corpus) // self.run_docs)
        n_passes, n_left = divmod(n_wanted, corpus.n_tokens)
        self._first_sampled = self.count = n_passes * self._n_runs
        self.n_docs, self.n_tokens = n_passes * len(corpus), n_passes * corpus.n_tokens
        self._last: tuple[int, int] | None = None  # The documents in the last run, and the size of the last of them.
        for draws in ranges.batches(self._n_runs if n_left else 0, max(1, BATCH_DOCS // self.run_docs)):
            counts, _, _, sizes = self.documents(self._first_sampled + draws)
            begins = offsets(sizes)
            # A document is taken if there is room for all of it, or else for one of its own ids.
            needs = np.minimum(begins[1:], begins[:-1] + corpus.file.n_leading + 1)
            needs = begins[1:] if corpus.file.train_on else needs  # A conversation is never cut.
            if n_taken := int(needs.searchsorted(n_left, "right")):
                run_begins = offsets(counts)
                n_runs, n_tokens = int(run_begins.searchsorted(n_taken)), min(n_left, int(begins[n_taken]))
                self._last = n_taken - int(run_begins[n_runs - 1]), n_tokens - int(begins[n_taken - 1])
                self.count += n_runs
                self.n_docs, self.n_tokens, n_left = self.n_docs + n_taken, self.n_tokens + n_tokens, n_left - n_tokens
            if n_taken < len(sizes) or not n_left:
                break

    def documents(self, draws: Int64s) -> tuple[Int64s, Int64s, Int64s, Int64s]:
        """How many documents each of these draws has; and each document's number, start and size."""
        runs, is_sampled = draws % self._n_runs, draws >= self._first_sampled
        if self._seed is not None and is_sampled.any():
            runs[is_sampled] = shuffled(runs[is_sampled], self._n_runs, self._seed, self._stream)
        firsts = runs * self.run_docs
        counts = np.minimum(self.run_docs, len(self.corpus) - firsts)
        n_last_docs, last_size = self._last or (0, 0)
        is_last = (draws == self.count - 1) & bool(self._last)
        counts[is_last] = n_last_docs
        indices = expand(firsts, firsts + counts)
        numbers, (starts, stops) = self.corpus.numbers(indices), self.corpus.spans(indices)
        self.corpus.file.mapped.release_pages()
        sizes = stops - starts + self.corpus.file.n_leading
        sizes[counts.cumsum()[is_last] - 1] = last_size
        return counts, numbers, starts, sizes


class Split:
    """`name` is train, val or test. Each corpus gives the tokens wanted of it. Without a seed, the order is kept."""

    def __init__(self, name: str, corpora: Sequence[Documents], wanted: Sequence[int], seed: int | None) -> None:
        self.name, self._seed, self.is_scattered = name, seed, seed is not None
        self.file: TokenFile = corpora[0].file  # The files agree on everything that concerns the ids.
        self._draws = [Draws(corpus, wanted[at], seed, at + 1) for at, corpus in enumerate(corpora)]
        self.n_docs = sum(draws.n_docs for draws in self._draws)
        self.n_tokens = sum(draws.n_tokens for draws in self._draws)

    def taken(self) -> list[Taken]:
        return [
            Taken(self.name, d.corpus.file.path.stem, d.n_docs, d.n_tokens, d.n_tokens / d.corpus.n_tokens)
            for d in self._draws
        ]

    def batches(self) -> Iterator[Batch]:
        if self._seed is None or all(draws.run_docs == 1 for draws in self._draws):
            return self._batches_of_runs()
        stretches = (stretch for batch in self._batches_of_runs() for stretch in batch.divide(SHUFFLED_TOKENS))
        seed = divmod(self._seed, 1 << 32)
        return read_ahead(partial(stretch.shuffled, [*seed, number]) for number, stretch in enumerate(stretches))

    def shards(self, shard_tokens: int) -> Iterator[Iterator[Batch]]:
        """Whole documents with at most `shard_tokens` in each shard, but for a document that alone has more."""
        if not shard_tokens:
            return iter([self.batches()])
        numbered = _number_shards(self.batches(), shard_tokens)
        return (map(itemgetter(1), shard) for _, shard in groupby(numbered, itemgetter(0)))

    def _batches_of_runs(self) -> Iterator[Batch]:
        files = [draws.corpus.file for draws in self._draws]
        borders = offsets([draws.count for draws in self._draws])
        n_draws, n_batches = int(borders[-1]), -(-self.n_docs // BATCH_DOCS)
        for picks in ranges.batches(n_draws, -(-n_draws // n_batches)):
            if self._seed is not None:
                picks = shuffled(picks, n_draws, self._seed)
            sources = borders.searchsorted(picks, "right") - 1
            counts, found = np.empty_like(picks), []
            for source in np.flatnonzero(np.bincount(sources)).tolist():
                rows = np.flatnonzero(sources == source)
                counts[rows], *columns = self._draws[source].documents(picks[rows] - borders[source])
                found.append((rows, columns))
            if len(found) > 1:  # The documents were found corpus by corpus, and go back into the order of the picks.
                begins = offsets(counts)
                columns = list(np.empty((3, begins[-1]), np.int64))
                for rows, own_columns in found:
                    places = expand(begins[rows], begins[rows + 1])
                    for column, own in zip(columns, own_columns, strict=True):
                        column[places] = own
            yield Batch(files, sources.repeat(counts), *columns)


def _number_shards(batches: Iterable[Batch], shard_tokens: int) -> Iterator[tuple[int, Batch]]:
    shard, n_used = 0, 0
    for batch in batches:
        begins, first = batch.borders, 0
        while first < len(batch):
            beyond = int(begins.searchsorted(begins[first] + shard_tokens - n_used, "right")) - 1
            if beyond <= first and n_used:
                shard, n_used = shard + 1, 0
                continue
            beyond = max(beyond, first + 1)
            yield shard, batch[first:beyond]
            n_used += int(begins[beyond] - begins[first])
            first = beyond
