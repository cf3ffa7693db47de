"""Best-fit packing: which documents share a row. It needs only the documents' sizes."""

from bisect import bisect_left, insort
from typing import Literal, NamedTuple

import numpy as np

from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import expand, offsets

Overlong = Literal["split", "cut", "drop"]


class Pieces(NamedTuple):
    """The content of some rows, in order. A piece is a whole document, or a stretch of one longer than a row."""

    counts: Int64s  # How many pieces each row has.
    documents: Int64s  # Each piece's document, as an index into the sizes that were packed.
    starts: Int64s  # Where each piece starts and stops, counted from the start of its document.
    stops: Int64s


class RowPlan:
    """Documents of these sizes, packed into rows of at most `length` tokens by best fit, longest first.

    An overlong document that is split fills rows of its own, and its last piece is packed like a document. Rows come
    in the order of their first documents. The plan takes 32 bytes a document, however long the documents are.
    """

    def __init__(self, sizes: Int64s, length: int, overlong: Overlong = "split") -> None:
        self._length, self._sizes = length, kept_sizes(sizes, length, overlong)
        n_full, rests = np.divmod(self._sizes, length)
        # numpy sorts 16-bit keys by radix, which is several times as fast.
        longest_first = np.argsort((length - rests).astype(np.min_scalar_type(length)), kind="stable")
        longest_first = longest_first[: np.count_nonzero(rests)]
        first_rows, n_rows, n_each = _best_fit(rests, length)[1].T
        rows = expand(first_rows, first_rows + n_rows).repeat(n_each.repeat(n_rows))

        # A shared row is filed under its first document: `_members` lists the rows' documents in that order.
        n_members = np.bincount(rows)
        by_row = longest_first[np.argsort(rows.astype(np.min_scalar_type(len(n_members))), kind="stable")]
        begins = offsets(n_members)[:-1]
        n_led = np.zeros(len(sizes), np.int64)
        n_led[by_row[begins]] = n_members
        self._member_offsets = offsets(n_led)
        places = self._member_offsets[by_row[begins]]
        self._members = np.empty_like(by_row)
        self._members[expand(places, places + n_members)] = by_row
        self._row_offsets = offsets(n_full + (n_led > 0))

    def __len__(self) -> int:
        return int(self._row_offsets[-1])

    def pieces(self, rows: Int64s) -> Pieces:
        leaders = self._row_offsets.searchsorted(rows, "right") - 1
        full_starts = (rows - self._row_offsets[leaders]) * self._length
        is_shared = full_starts + self._length > self._sizes[leaders]
        firsts, beyond = self._member_offsets[leaders[is_shared]], self._member_offsets[leaders[is_shared] + 1]
        counts = np.ones_like(rows)
        counts[is_shared] = beyond - firsts
        documents, starts, in_shared = leaders.repeat(counts), full_starts.repeat(counts), is_shared.repeat(counts)
        documents[in_shared] = members = self._members[expand(firsts, beyond)]
        starts[in_shared] = self._sizes[members] // self._length * self._length
        return Pieces(counts, documents, starts, np.minimum(starts + self._length, self._sizes[documents]))


def kept_sizes(sizes: Int64s, length: int, overlong: Overlong) -> Int64s:
    """How much of each document goes into rows."""
    return sizes if overlong == "split" else np.where(sizes > length, length if overlong == "cut" else 0, sizes)


def count_rows(sizes: Int64s, length: int, overlong: Overlong) -> int:
    """The length of the `RowPlan`, in a fraction of the time that it takes to make."""
    n_full, rests = np.divmod(kept_sizes(sizes, length, overlong), length)
    return int(n_full.sum()) + _best_fit(rests, length)[0]


def _best_fit(sizes: Int64s, length: int) -> tuple[int, Int64s]:
    """Put each size, longest first, into the row that it leaves least room in. Sizes of 0 are passed over.

    Equal sizes and equally full rows are handled together, so the time depends on `length` and hardly on the number
    of sizes. Returns the number of rows, and the moves in order: (first row, number of rows, sizes put into each).
    """
    histogram = np.bincount(sizes)
    distinct = np.flatnonzero(histogram[1:])[::-1] + 1
    runs_by_room: dict[int, list[tuple[int, int]]] = {}  # A run of rows is its first row and their number.
    rooms: list[int] = []  # The keys of `runs_by_room`, in rising order.
    moves, n_rows = [], 0
    for size, n_left in zip(distinct.tolist(), histogram[distinct].tolist(), strict=True):
        while n_left:
            at = bisect_left(rooms, size)
            room = rooms[at] if at < len(rooms) else length
            n_each = min(room // size, n_left)
            n_used = n_left // n_each
            if room == length:
                first, n_rows = n_rows, n_rows + n_used
            else:
                runs = runs_by_room[room]
                first, n_in_run = runs.pop()
                if n_in_run > n_used:
                    runs.append((first + n_used, n_in_run - n_used))
                else:
                    n_used = n_in_run
                    if not runs:
                        del runs_by_room[room], rooms[at]
            moves.append((first, n_used, n_each))
            n_left -= n_used * n_each
            if room := room - size * n_each:
                if room not in runs_by_room:
                    insort(rooms, room)
                runs_by_room.setdefault(room, []).append((first, n_used))
    return n_rows, np.array(moves, np.int64).reshape(-1, 3)
