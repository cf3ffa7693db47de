"""How far one source has come in its own shuffle. A run needs this to go on after its other sources have changed."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets, places_by_value
from tok_assets.training.shuffle import shuffled

SCAN_ROWS = 1 << 14


@dataclass(frozen=True)
class CutPass:
    """A source's pass that a change cut short, while one shuffle went through the rows of all sources.

    The rows that it handed out are scattered, so the source finishes the pass in its own shuffle and passes over them.
    """

    epoch: int
    epoch_size: int
    n_done: int  # The rows of all sources that the epoch had handed out.
    first_row: int  # Where the source's rows begin among those of all sources.
    size: int
    last_draw: int  # The source's draw that ends the pass.
    seed: int
    stream: int

    @property
    def n_left(self) -> int:
        return int(_left_before_each_scan(self)[-1])

    def rows(self, draws: Int64s) -> Int64s:
        """The rows for draws among the last `n_left` of the pass."""
        places, borders = draws - (self.last_draw + 1 - self.n_left), _left_before_each_scan(self)
        rows = np.empty_like(draws)
        for scan, at in places_by_value(borders.searchsorted(places, "right") - 1):
            rows[at] = self.scan(scan)[places[at] - borders[scan]]
        return rows

    def scan(self, number: int) -> Int64s:
        """The rows that have not been handed out, among `SCAN_ROWS` draws of the source's own shuffle."""
        draws = np.arange(number * SCAN_ROWS, min((number + 1) * SCAN_ROWS, self.size))
        rows = shuffled(self.last_draw + 1 - self.size + draws, self.size, self.seed, self.stream)
        in_epoch = self.epoch * self.epoch_size + self.first_row + rows
        return rows[shuffled(in_epoch, self.epoch_size, self.seed, inverse=True) >= self.n_done]


@lru_cache(maxsize=4096)
def _left_before_each_scan(cut: CutPass) -> Int64s:
    return offsets([len(cut.scan(number)) for number in range(-(-cut.size // SCAN_ROWS))])


@dataclass(frozen=True)
class Cursor:
    stream: int  # It selects the source's shuffle, and stays with the source when the list of sources changes.
    n_drawn: int = 0
    is_done: bool = False  # The source has given all its rows to the current epoch.
    cut: CutPass | None = None

    def n_left(self, size: int) -> int:
        """The rows that the source has yet to give in its current pass."""
        return 0 if self.is_done or not size else size - self.n_drawn % size
