"""Looks for many 64-bit hashes among sorted ones, where few will be found."""

from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Hashes, Int64s


class HashSet(NamedTuple):
    """A binary search costs thirty times as much as a look into a table of bits, so two such tables come first."""

    keys: Hashes
    bits: npt.NDArray[np.uint8]  # A row for each table, with 8 to 16 bits for each key.

    @classmethod
    def of(cls, sorted_keys: Hashes) -> Self:
        made = cls(sorted_keys, np.zeros((2, 1 << max(len(sorted_keys).bit_length(), 12)), np.uint8))
        for table, bits in enumerate(made.bits):
            np.bitwise_or.at(bits, *made._places(sorted_keys, table))
        return made

    def find(self, hashes: Hashes) -> tuple[Int64s, Int64s]:
        """The places of the hashes that are keys, and for each the place of the first such key."""
        found = self._passing(hashes, 0)
        found = found[self._passing(hashes[found], 1)]
        places = self.keys.searchsorted(hashes[found])
        is_key = self.keys.take(places, mode="clip") == hashes[found]
        return found[is_key], places[is_key]

    def has(self, hashes: Hashes) -> npt.NDArray[np.bool_]:
        is_key = np.zeros(len(hashes), np.bool_)
        is_key[self.find(hashes)[0]] = True
        return is_key

    def _passing(self, hashes: Hashes, table: int) -> Int64s:
        places, masks = self._places(hashes, table)
        return np.flatnonzero(self.bits[table].take(places) & masks != 0)

    def _places(self, hashes: Hashes, table: int) -> tuple[Int64s, npt.NDArray[np.uint8]]:
        mixed = hashes * np.uint64(0x9E3779B97F4A7C15) if table else hashes
        places = mixed >> np.uint64(65 - self.bits.shape[1].bit_length())
        return places.view(np.int64), np.uint8(1) << (hashes.astype(np.uint8) >> np.uint8(3 * table) & np.uint8(7))
