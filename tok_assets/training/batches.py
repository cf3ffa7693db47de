"""The forms of a batch: tuples of inputs and targets, and the dict that transformers' models take."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Ids, Int64s

Flags = npt.NDArray[np.bool_]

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


def dict_batch(ids: Ids, opens: Flags, is_padding: Flags | None = None) -> DictBatch:
    """`opens` marks the first position of each row, of each document, and of each row's padding."""
    input_ids = ids.astype(np.int64)
    labels, borders = input_ids.copy(), borders_of(opens)
    labels.ravel()[borders[:-1]] = NOT_LEARNED
    if is_padding is not None:
        labels[is_padding] = NOT_LEARNED
    return {
        "input_ids": input_ids,
        "labels": labels,
        "position_ids": positions_between(borders).reshape(ids.shape),
        "cu_seqlens": borders.astype(np.int32),
    }


def borders_of(opens: Flags) -> Int64s:
    """The marked places of the flattened rows, and then their end."""
    return np.append(np.flatnonzero(opens), opens.size)


def positions_between(borders: Int64s) -> Int64s:
    """Numbers that count from 0 again at each border."""
    positions = np.arange(borders[-1])
    positions -= borders[:-1].repeat(borders[1:] - borders[:-1])
    return positions
