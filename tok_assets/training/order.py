"""The order of a run's rows. It is a function of the position, so any rank or worker can find any row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets
from tok_assets.training.cursor import Cursor, CutPass
from tok_assets.training.shuffle import shuffled, shuffled_by_group


class Epoch(NamedTuple):
    number: int
    begin: int
    end: int


@dataclass(frozen=True)
class Change:
    """The point of a run at which its sources or weights last changed."""

    position: int
    epoch: Epoch
    cursors: tuple[Cursor, ...]


@dataclass(frozen=True)
class Order:
    """A position counts the rows that all ranks have had since the start of the run.

    With weights, the sources take turns, and each follows its own shuffle. Without, an epoch is one shuffle of the
    rows of all sources, except where they must take turns by their sizes: in the epoch of a change, and if `in_turns`.
    """

    sizes: tuple[int, ...]  # How many rows each source has.
    weights: tuple[float, ...] | None
    epoch_size: int
    seed: int
    shuffle: bool
    weights_are_counts: bool = False  # Each weight is the number of rows that its source gives to an epoch.
    in_turns: bool = False
    change: Change | None = None
    groups: Sequence[Int64s] = field(default=(), compare=False)  # For each source, the rows in each of its groups.

    def epoch_at(self, position: int) -> Epoch:
        first = self._start.epoch
        if position < first.end:
            return first
        n_between, n_done = divmod(position - first.end, self.epoch_size)
        return Epoch(first.number + 1 + n_between, position - n_done, position - n_done + self.epoch_size)

    def __getitem__(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        """The source and its row at each of these positions, which lie in one epoch."""
        epoch = self.epoch_at(int(positions[0]))
        begin, weights, cursors = self._turns(epoch)
        if weights is None:
            borders, items = offsets(np.array(self.sizes)), positions - begin
            if self.shuffle:
                items = shuffled(epoch.number * self.epoch_size + items, self.epoch_size, self.seed)
            sources = borders.searchsorted(items, "right") - 1
            return sources, items - borders[sources]
        sources, rows = np.empty_like(positions), np.empty_like(positions)
        places, turns = np.arange(len(positions)), positions - begin
        # A source takes a turn whenever its due, `share * turn`, passes a whole number. The others share the rest.
        for source, share in self._shares(weights):
            had = (turns * share).astype(np.int64)
            takes = ((turns + 1) * share).astype(np.int64) > had
            if takes.any():
                sources[places[takes]] = source
                rows[places[takes]] = self._draw(source, cursors[source], had[takes])
            places, turns = places[~takes], (turns - had)[~takes]
        return sources, rows

    def cursors_at(self, position: int) -> list[Cursor]:
        """Where each source stands. Within a shuffle of all sources' rows, this takes a scan of the epoch."""
        epoch = self.epoch_at(position)
        begin, weights, cursors = self._turns(epoch)
        moved = []
        for source, (cursor, size) in enumerate(zip(cursors, self.sizes, strict=True)):
            first_row, cut = sum(self.sizes[:source]), cursor.cut
            if weights is not None:
                n_taken = self._n_taken(position - begin, weights)[source]
            elif self.shuffle and size and position > begin:
                place = epoch.number, self.epoch_size, position - begin, first_row
                cut = CutPass(*place, size, cursor.n_drawn + size - 1, self.seed, cursor.stream)
                n_taken = size - cut.n_left
            else:
                n_taken = min(max(position - begin - first_row, 0), size)
            is_done = self.weights is None and n_taken == cursor.n_left(size)
            moved.append(Cursor(cursor.stream, cursor.n_drawn + n_taken, is_done, cut))
        return moved

    def continuing(self, position: int, epoch: Epoch, cursors: Sequence[Cursor], *, may_repeat: bool) -> Self:
        """This order, taking over a run at `position` of `epoch`, with each source going on from its cursor."""
        n_left = [cursor.n_left(size) for cursor, size in zip(cursors, self.sizes, strict=True)]
        if self.weights is None:
            n_rows = sum(n_left)
        elif may_repeat:
            n_rows = max(0, epoch.begin + self.epoch_size - position)
        else:  # The epoch ends when the first source runs out.
            total = sum(self.weights)
            n_rows = int(min(n * total / weight for n, weight in zip(n_left, self.weights, strict=True) if weight))
            while np.greater(self._n_taken(n_rows, self.weights), n_left).any():
                n_rows -= 1
        return replace(self, change=Change(position, epoch._replace(end=position + n_rows), tuple(cursors)))

    @property
    def _start(self) -> Change:
        return self.change or Change(0, Epoch(0, 0, self.epoch_size), tuple(map(Cursor, range(len(self.sizes)))))

    def _turns(self, epoch: Epoch) -> tuple[int, Sequence[float] | None, Sequence[Cursor]]:
        """The position from which turns are counted, their weights (None for one shuffle), and the cursors there."""
        start = self._start
        if self.weights is not None:
            return start.position, self.weights, start.cursors
        n_left = [cursor.n_left(size) for cursor, size in zip(start.cursors, self.sizes, strict=True)]
        if self.change and epoch.number == start.epoch.number:
            return start.position, n_left, start.cursors
        cursors = [
            Cursor(cursor.stream, cursor.n_drawn + n + (epoch.number - start.epoch.number - 1) * size)
            for cursor, n, size in zip(start.cursors, n_left, self.sizes, strict=True)
        ]
        return epoch.begin, self.sizes if self.in_turns else None, cursors

    def _shares(self, weights: Sequence[float]) -> Iterator[tuple[int, float]]:
        """Each source, and its share of the turns that the sources before it leave.

        Light sources go first, so no share but the last comes near 1, where rounding could skip a row.
        """
        waiting = sorted((weight, source) for source, weight in enumerate(weights) if weight)
        remaining_weights = np.cumsum([weight for weight, _ in reversed(waiting)])[::-1]
        for (weight, source), remaining_weight in zip(waiting, remaining_weights, strict=True):
            share = weight / remaining_weight
            if self.weights is None or self.weights_are_counts:
                share = np.nextafter(share, 1)  # A count must be met exactly, and 49 * (1 / 49) is less than 1.
            yield source, float(share)

    def _n_taken(self, n_turns: int, weights: Sequence[float]) -> list[int]:
        """How many of the first `n_turns` each source takes."""
        counts = [0] * len(weights)
        for source, share in self._shares(weights):
            counts[source] = int(n_turns * share)
            n_turns -= counts[source]
        return counts

    def _draw(self, source: int, cursor: Cursor, n_since: Int64s) -> Int64s:
        draws, size = cursor.n_drawn + n_since, self.sizes[source]
        if not self.shuffle:
            return draws % size
        group_sizes = self.groups[source] if self.groups else np.array([size])
        rows = shuffled_by_group(draws, group_sizes, self.seed, cursor.stream)
        if cursor.cut and (in_cut := draws <= cursor.cut.last_draw).any():
            rows[in_cut] = cursor.cut.rows(draws[in_cut])
        return rows
