"""Finds a phrase in UTF-8 text with numpy. Unlike `bytes.find`, it takes no Python call for each match."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from tok_assets.hdf5.layout import Int64s

LAST_CASED = 0x1E943  # No later character has an upper and a lower case.
SPARSE = 512  # Once fewer than one place in this many is left, it is quicker to look at those alone.
SAMPLE_STEP = 251  # One byte in this many is counted, to learn which of the phrase's characters are rare here.


class Phrase(NamedTuple):
    characters: list[tuple[int, list[bytes]]]  # Where each starts in the phrase, and its spellings, all of one length.
    n_bytes: int

    @classmethod
    def of(cls, text: str, *, ignore_case: bool = False) -> Self:
        cases: dict[str, list[str]] = {character.casefold(): [] for character in text}
        for other in map(chr, range(LAST_CASED + 1) if ignore_case else ()):
            cases.get(other.casefold(), []).append(other)
        characters, n_bytes = [], 0
        for character in text:
            size = len(character.encode())
            spellings = {each.encode() for each in [character, *cases[character.casefold()]]}
            characters.append((n_bytes, [spelling for spelling in spellings if len(spelling) == size]))
            n_bytes += size
        return cls(characters, n_bytes)

    def places(self, text: bytes) -> Int64s:
        """Every offset at which the phrase starts, rising."""
        data, n_places = np.frombuffer(text, np.uint8), max(len(text) - self.n_bytes + 1, 0)
        counts = np.bincount(data[::SAMPLE_STEP], minlength=256).tolist()
        rarest_last = sorted(self.characters, key=lambda each: -sum(counts[spelling[-1]] for spelling in each[1]))
        everywhere = functools.partial(_is_spelled, lambda at: data[at : at + n_places])
        is_left = everywhere(*rarest_last.pop())
        while rarest_last and np.count_nonzero(is_left) * SPARSE > n_places:
            is_left &= everywhere(*rarest_last.pop())
        places = np.flatnonzero(is_left)
        while rarest_last and len(places):
            places = places[_is_spelled(functools.partial(_bytes_after, data, places), *rarest_last.pop())]
        return places


def _bytes_after(data: Any, places: Int64s, offset: int) -> Any:
    return data[offset:].take(places)


def _is_spelled(bytes_at: Callable[[int], Any], offset: int, spellings: list[bytes]) -> Any:
    """For each place, whether one of the spellings stands `offset` bytes after it."""
    bytes_agree = ((bytes_at(at) == byte for at, byte in enumerate(spelling, offset)) for spelling in spellings)
    return functools.reduce(operator.or_, (functools.reduce(operator.and_, each) for each in bytes_agree))
