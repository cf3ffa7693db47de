"""Arithmetic on many half-open ranges at once."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from tok_assets.hdf5.layout import Int64s


class Ranges:
    """Ranges laid end to end and numbered from 0: a subset of an array, without a copy or a full index."""

    def __init__(self, starts: Int64s, stops: Int64s) -> None:
        self.starts, self.stops = starts, stops
        self.offsets = offsets(stops - starts)
        self.size = int(self.offsets[-1])
        self._shifts = starts - self.offsets[:-1]

    @classmethod
    def below(cls, size: int) -> Self:
        """All the numbers below `size`, as one range. If `size` is 0, there is no range."""
        stops = np.array([size] if size else [], np.int64)
        return cls(np.zeros_like(stops), stops)

    def __getitem__(self, numbers: Int64s) -> Int64s:
        """Where the numbered items lie in the array."""
        return numbers + self._shifts[self.offsets.searchsorted(numbers, "right") - 1]

    def numbers_at(self, places: Int64s) -> Int64s:
        """The numbers of the items that lie at these places of the array."""
        return places - self._shifts[self.starts.searchsorted(places, "right") - 1]

    def pieces(self, starts: Int64s, stops: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """Where runs of numbers lie in the array: each piece's range, start and stop."""
        which, starts, stops = cut(self.offsets, starts, stops)
        return which, starts + self._shifts[which], stops + self._shifts[which]


def offsets(lengths: Int64s | list[int]) -> Int64s:
    """Where each length begins when they are laid end to end, and then the total."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.asarray(lengths, np.int64).cumsum(out=result[1:])
    return result


def expand(starts: Int64s, stops: Int64s) -> Int64s:
    """All the numbers of all the ranges."""
    lengths = stops - starts
    begins = offsets(lengths)
    return (starts - begins[:-1]).repeat(lengths) + np.arange(begins[-1])


def cut(borders: Int64s, starts: Int64s, stops: Int64s) -> tuple[Int64s, Int64s, Int64s]:
    """Cut non-empty ranges at sorted borders. Gives the border that each piece follows, its start and its stop."""
    first, beyond = borders.searchsorted(starts, "right") - 1, borders.searchsorted(stops, "left")
    which = expand(first, beyond)
    begins = offsets(beyond - first)
    piece_starts, piece_stops = borders[which], borders.take(which + 1, mode="clip")
    piece_starts[begins[:-1]], piece_stops[begins[1:] - 1] = starts, stops
    return which, piece_starts, piece_stops


def places_by_value(values: Int64s) -> Iterator[tuple[int, Int64s]]:
    """Each value that occurs, and its places. It is meant for few distinct values."""
    return ((value, (values == value).nonzero()[0]) for value in set(values.tolist()))


def batches(n_items: int, batch_size: int) -> Iterator[Int64s]:
    """The numbers below `n_items`, a batch at a time."""
    for start in range(0, n_items, batch_size):
        yield np.arange(start, min(start + batch_size, n_items))
