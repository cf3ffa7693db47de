"""The forms of a batch: tuples of inputs and targets, and the dict that transformers' models take."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Ids, Int64s

Flags = npt.NDArray[np.bool_]
Int32s = npt.NDArray[np.int32]

NOT_LEARNED = -100  # torch's cross entropy ignores this target.


class Batch(NamedTuple):
    inputs: Int64s
    targets: Int64s


class BatchWithDocuments(NamedTuple):
    inputs: Int64s
    targets: Int64s
    doc_ids: Int64s  # Each input's document, as an index into its source. A separator opens its document.
    positions: Int64s  # These count from 0 at the start of the row and of each document.


TupleBatch = Batch | BatchWithDocuments
DictBatch = dict[str, npt.NDArray[Any]]


def tuple_batch(inputs: Ids, targets: Ids, *marks: Int64s) -> TupleBatch:
    """Inputs and targets become separate contiguous arrays, as `targets.view(-1)` in torch needs."""
    pair = inputs.astype(np.int64), targets.astype(np.int64)
    return BatchWithDocuments(*pair, *marks) if marks else Batch(*pair)


def dict_batch(ids: Ids, opens: Flags, n_used: Int64s | None = None) -> DictBatch:
    """`opens` marks the first position of each row, document and padding. Padding follows a row's `n_used` ids."""
    # With three separate arrays, glibc gives their memory back after each batch, which makes this ten times as slow.
    input_ids, labels, position_ids = np.empty((3, *ids.shape), np.int64)
    borders = borders_of(opens)
    input_ids[:] = ids
    labels[:] = input_ids
    labels.ravel()[borders[:-1]] = NOT_LEARNED
    if n_used is not None:
        ignore_padding(labels, n_used)
    position_ids.ravel()[:] = positions_between(borders)
    return {"input_ids": input_ids, "labels": labels, "position_ids": position_ids, "cu_seqlens": borders}


def ignore_padding(targets: Int64s, n_used: Int64s) -> None:
    for row, n_ids in enumerate(n_used.ravel().tolist()):
        if n_ids < targets.shape[1]:
            targets[row, n_ids:] = NOT_LEARNED


def borders_of(opens: Flags) -> Int32s:
    """The marked places of the flattened rows, and then their end."""
    return np.concatenate([opens.ravel().nonzero()[0], [opens.size]], dtype=np.int32)


def positions_between(borders: Int32s) -> Int32s:
    """Numbers that count from 0 again at each border."""
    starts = borders[:-1].repeat(borders[1:] - borders[:-1])
    return np.subtract(_counting(len(starts)), starts, out=starts)


@lru_cache(maxsize=4)
def _counting(size: int) -> Int32s:
    return np.arange(size, dtype=np.int32)
