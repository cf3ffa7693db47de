"""A seeded permutation that is computed, not stored: any place in it costs the same, at any size."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets, places_by_value

Uint64s = npt.NDArray[Any]  # Their arithmetic wraps around.

N_ROUNDS = 8
LEAST_SIDE = 4  # A smaller grid reaches some orders much more often than others.


def shuffled(draws: Int64s, size: int, seed: int, stream: int = 0, *, inverse: bool = False) -> Int64s:
    """The item that each draw picks. Every `size` draws in a row are a pass through all items, each in a new order.

    With `inverse`, draw `pass * size + item` gives the place that the item has in that pass.
    """
    passes, items = np.divmod(draws.astype(np.uint64), np.uint64(size))
    base = _mix(_mix(np.array([int(seed) % 2**64], np.uint64)) + np.uint64(stream))
    keys = _mix(base + passes)
    items = _permute_grid(items, keys, size, inverse)
    # The grid is a little larger than `size`. An item that lands outside is permuted again until it is back in.
    while (outside := np.flatnonzero(items >= size)).size:
        items[outside] = _permute_grid(items[outside], keys[outside], size, inverse)
    return items.astype(np.int64)


def shuffled_by_group(draws: Int64s, group_sizes: Int64s, seed: int, stream: int) -> Int64s:
    """Like `shuffled`, for items that lie in groups: a pass takes the groups in a random order and shuffles each."""
    n_groups, firsts = len(group_sizes), offsets(group_sizes)
    if n_groups == 1:
        return shuffled(draws, int(firsts[-1]), seed, stream)
    passes, places = np.divmod(draws, firsts[-1])
    items = np.empty_like(draws)
    for number, in_pass in places_by_value(passes):
        groups = shuffled(number * n_groups + np.arange(n_groups), n_groups, seed, stream)
        begins = offsets(group_sizes[groups])
        for turn, in_turn in places_by_value(begins.searchsorted(places[in_pass], "right") - 1):
            group, at = int(groups[turn]), in_pass[in_turn]
            size, own_stream = int(group_sizes[group]), stream + (group + 1 << 32)
            items[at] = firsts[group] + shuffled(number * size + places[at] - begins[turn], size, seed, own_stream)
    return items


def _permute_grid(items: Uint64s, keys: Uint64s, size: int, inverse: bool) -> Uint64s:
    """A Feistel network on a square grid: each round moves along one axis by a hash of the other."""
    side = np.uint64(max(LEAST_SIDE, math.isqrt(size - 1) + 1))
    left, right = np.divmod(items, side)
    if inverse:  # The same rounds, last to first and moving backwards, with the axes exchanged.
        left, right = right, left
    for turn in range(N_ROUNDS)[:: -1 if inverse else 1]:
        step = (_mix(keys + right * np.uint64(N_ROUNDS) + np.uint64(turn)) >> 32) * side >> 32
        moved = left + (side - step if inverse else step)
        # This is `moved % side` without a division: below `side`, the difference wraps to a huge number.
        left, right = right, np.minimum(moved, moved - side)
    return right * side + left if inverse else left * side + right


def _mix(words: Uint64s) -> Uint64s:
    """SplitMix64. Unlike numpy's generators, it cannot change under a saved state."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
