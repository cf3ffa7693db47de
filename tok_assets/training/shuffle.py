"""A seeded permutation that is computed, not stored: any place in it costs the same, at any size."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Int64s

Words = npt.NDArray[Any]  # uint64, which wraps around

N_ROUNDS = 8
LEAST_SIDE = 4  # A smaller grid reaches some orders much more often than others.


def shuffled(draws: Int64s, size: int, seed: int, stream: int = 0) -> Int64s:
    """The item that each draw picks. Every `size` draws in a row go through all items, each time in a new order."""
    passes, items = np.divmod(draws.astype(np.uint64), np.uint64(size))
    base = _mix(_mix(np.array([int(seed) % 2**64], np.uint64)) + np.uint64(stream))
    keys = _mix(base + passes)
    items = _permute_grid(items, keys, size)
    # The grid is a little larger than `size`. Following the cycle of what lands outside leads back in.
    while (outside := np.flatnonzero(items >= size)).size:
        items[outside] = _permute_grid(items[outside], keys[outside], size)
    return items.astype(np.int64)


def _permute_grid(items: Words, keys: Words, size: int) -> Words:
    """A Feistel network on a square grid: each round moves along one axis by a hash of the other."""
    side = np.uint64(max(LEAST_SIDE, math.isqrt(size - 1) + 1))
    left, right = np.divmod(items, side)
    for turn in range(N_ROUNDS):
        step = (_mix(keys + right * np.uint64(N_ROUNDS) + np.uint64(turn)) >> 32) * side >> 32
        moved = left + step
        left, right = right, np.minimum(moved, moved - side)  # Modulo `side`: what is below it wraps to a huge number.
    return left * side + right


def _mix(words: Words) -> Words:
    """SplitMix64. Unlike numpy's generators, it cannot change under a saved state."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
