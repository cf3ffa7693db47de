"""Documents as the rows of a padded matrix."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.training.arguments import at_least

if TYPE_CHECKING:
    from tok_assets.training.reader import Documents


class Padded(NamedTuple):
    ids: Int64s
    lengths: Int64s  # How many ids of each row are the document's.


def padded_batches(documents: "Documents", length: int, batch_size: int, pad: int) -> Iterator[Padded]:
    at_least(1, length=length, batch_size=batch_size)
    remaining = (ids[:length] for ids in documents)

    def pad_batch(rows: list[Ids]) -> Padded:
        lengths = np.array([len(row) for row in rows], np.int64)
        return Padded(pad_rows(np.concatenate(rows, dtype=np.int64), lengths, length, pad), lengths)

    return map(pad_batch, iter(lambda: list(islice(remaining, batch_size)), []))


def pad_rows(ids: Ids, lengths: Int64s, length: int, pad: int) -> Ids:
    """A matrix of the rows that lie end to end in `ids`, each filled up with `pad`."""
    matrix = np.full((len(lengths), length), pad, ids.dtype)
    if length >= 128:  # From here on, one copy for each row is faster than a mask over every cell.
        cells, source, start = matrix.reshape(-1).data, ids.data, 0
        for at, n_ids in zip(range(0, matrix.size, length), lengths.tolist(), strict=True):
            cells[at : at + n_ids] = source[start : start + n_ids]
            start += n_ids
        return matrix
    filled_then_empty = np.stack([lengths, length - lengths], axis=1).ravel()
    matrix.ravel()[np.tile([True, False], len(lengths)).repeat(filled_then_empty)] = ids
    return matrix
