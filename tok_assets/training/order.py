"""The order of a run's windows. It is a function of the position alone, which is why a state is one number."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tok_assets.hdf5.layout import Int64s
from tok_assets.training.ranges import offsets
from tok_assets.training.shuffle import shuffled


@dataclass(frozen=True)
class Order:
    sizes: tuple[int, ...]  # How many windows each source has.
    weights: tuple[float, ...] | None
    seed: int
    shuffle: bool

    @property
    def epoch_size(self) -> int:
        weights = self.weights or [1] * len(self.sizes)
        return sum(size for size, weight in zip(self.sizes, weights, strict=True) if weight)

    def __getitem__(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        """The source and the window at each position."""
        if self.weights is None:
            borders = offsets(np.array(self.sizes))
            items = self._draw(positions, self.epoch_size, 0)
            sources = borders.searchsorted(items, "right") - 1
            return sources, items - borders[sources]
        sources, windows = np.empty_like(positions), np.empty_like(positions)
        for source, places, draws in _interleave(positions, self.weights):
            sources[places], windows[places] = source, self._draw(draws, self.sizes[source], source)
        return sources, windows

    def _draw(self, draws: Int64s, size: int, stream: int) -> Int64s:
        return shuffled(draws, size, self.seed, stream) if self.shuffle else draws % size


def _interleave(positions: Int64s, weights: tuple[float, ...]) -> Iterator[tuple[int, Int64s, Int64s]]:
    """Deal positions out by weight. Yields each source, the places it gets, and how many it had before each.

    A source takes a position whenever its due, `share * position`, passes a whole number, and leaves the
    rest to the others. Light sources go first, so no share but the last comes near 1, where rounding could skip.
    """
    waiting = sorted((weight, source) for source, weight in enumerate(weights) if weight)
    remaining_weights = np.cumsum([weight for weight, _ in reversed(waiting)])[::-1]
    places = np.arange(len(positions))
    for (weight, source), remaining_weight in zip(waiting, remaining_weights, strict=True):
        share = weight / remaining_weight
        had = (positions * share).astype(np.int64)
        takes = ((positions + 1) * share).astype(np.int64) > had
        if takes.any():
            yield source, places[takes], had[takes]
        places, positions = places[~takes], (positions - had)[~takes]
