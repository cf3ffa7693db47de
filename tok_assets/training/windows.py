"""A token stream as windows of one length."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.training.arguments import at_least
from tok_assets.training.ranges import cut, expand

if TYPE_CHECKING:
    from tok_assets.training.reader import Documents


class Batch(NamedTuple):
    inputs: Int64s
    targets: Int64s


class BatchWithDocuments(NamedTuple):
    inputs: Int64s
    targets: Int64s
    doc_ids: Int64s  # The number in the file of each input's document. A separator opens its document.
    positions: Int64s  # From 0 at the start of the window and at each separator.


AnyBatch = Batch | BatchWithDocuments


def as_batch(ids: Ids, *marks: Int64s) -> AnyBatch:
    """Inputs and targets are separate contiguous arrays, as `targets.view(-1)` in torch needs."""
    pair = ids[..., :-1].astype(np.int64), ids[..., 1:].astype(np.int64)
    return BatchWithDocuments(*pair, *marks) if marks else Batch(*pair)


class Windows:
    """Window k holds the inputs from position k * length of the stream, and the targets one further on.

    An index gives one window, and a slice or an array of indices a batch. It is a dataset for torch as it is.
    """

    def __init__(self, documents: "Documents", length: int, doc_ids: bool) -> None:
        at_least(1, length=length)
        self.documents, self.length, self.doc_ids = documents, length, doc_ids

    def __len__(self) -> int:
        return max(0, self.documents.n_tokens - 1) // self.length

    def __getitem__(self, index: slice | npt.ArrayLike) -> AnyBatch:
        n_windows = len(self)
        indices = np.arange(*index.indices(n_windows)) if isinstance(index, slice) else np.asarray(index)
        if ((indices < -n_windows) | (indices >= n_windows)).any():
            raise IndexError(f"There is no window {indices}: {self.documents.file.path} has {n_windows:,} here.")
        columns = self.read(indices.ravel().astype(np.int64, casting="same_kind") % n_windows)
        return as_batch(*(column.reshape(*indices.shape, column.shape[1]) for column in columns))

    def read(self, indices: Int64s) -> list[Ids]:
        """A row of length + 1 ids for each window; then, if asked for, the rows of doc_ids and positions."""
        starts = indices * self.length
        return [self._ids(starts), *self._marks(starts)] if self.doc_ids else [self._ids(starts)]

    def _ids(self, starts: Int64s) -> Ids:
        tokens, stream, width = self.documents.file.tokens, self.documents.stream, self.length + 1
        # Every span of the file as a row of one overlapping view: indexing it copies a batch in one call.
        shape = max(0, len(tokens) - self.length), width
        spans: Ids = np.ndarray(shape, tokens.dtype, tokens, strides=tokens.strides * 2)
        if len(stream.starts) == 1:
            return spans[starts + stream.starts[0]]
        in_file = stream[starts]
        rows = spans[in_file]
        broken = np.flatnonzero(stream[starts + self.length] - in_file != self.length)
        if broken.size:  # These run into documents that are not ours, and are put together from pieces.
            _, piece_starts, piece_stops = stream.pieces(starts[broken], starts[broken] + width)
            rows[broken] = tokens[expand(piece_starts, piece_stops)].reshape(-1, width)
        return rows

    def _marks(self, starts: Int64s) -> tuple[Int64s, Int64s]:
        _, starts, stops = self.documents.stream.pieces(starts, starts + self.length)
        numbers, starts, stops = cut(self.documents.file.docs, starts, stops)
        lengths = stops - starts
        doc_ids, positions = np.repeat(numbers, lengths), expand(np.zeros_like(lengths), lengths)
        return doc_ids.reshape(-1, self.length), positions.reshape(-1, self.length)
