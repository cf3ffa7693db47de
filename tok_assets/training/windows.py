"""A token stream as windows of one length: the rows of `packing="stream"`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.ranges import cut, expand, offsets
from tok_assets.training.arguments import at_least
from tok_assets.training.batches import NOT_LEARNED, Flags, TupleBatch, tuple_batch

if TYPE_CHECKING:
    from tok_assets.training.reader import Documents


class Windows:
    """Window k holds the inputs from position k * length of the stream, and the targets one further on.

    An index gives one window, and a slice or an array of indices gives a batch. torch takes it as a dataset.
    """

    def __init__(self, documents: "Documents", length: int, doc_ids: bool) -> None:
        at_least(1, length=length)
        self.documents, self.length, self.doc_ids = documents, length, doc_ids

    def __len__(self) -> int:
        return self.n_rows_for(self.documents.n_tokens)

    def __getitem__(self, index: slice | npt.ArrayLike) -> TupleBatch:
        n_windows = len(self)
        indices = np.arange(*index.indices(n_windows)) if isinstance(index, slice) else np.asarray(index)
        if indices.dtype == np.bool_:
            indices = np.arange(n_windows)[indices]
        if ((indices < -n_windows) | (indices >= n_windows)).any():
            raise IndexError(f"There is no window {indices}: {self.documents.file.path} has {n_windows:,} here.")
        flat = indices.ravel().astype(np.int64, casting="same_kind") % n_windows
        batch = tuple_batch(*(column.reshape(*indices.shape, self.length) for column in self.tuple_columns(flat)))
        if self.documents.file.train_on:
            batch.targets[~self.learned(flat, as_dict=False).reshape(batch.targets.shape)] = NOT_LEARNED
        return batch

    def n_rows_for(self, n_tokens: int) -> int:
        return max(0, n_tokens - 1) // self.length

    def tuple_columns(self, indices: Int64s) -> list[npt.NDArray[Any]]:
        """The arguments of `tuple_batch`."""
        starts = indices * self.length
        ids = self._ids(starts)
        return [ids[:, :-1], ids[:, 1:], *(self._marks(starts) if self.doc_ids else ())]

    def dict_columns(self, indices: Int64s) -> list[npt.NDArray[Any]]:
        """The arguments of `dict_batch`. A separator ends the document before it, so that a model learns to stop."""
        stream, docs, starts = self.documents.stream, self.documents.file.docs, indices * self.length
        ids = self._ids(starts)[:, :-1]
        if len(stream.starts) == 1:
            starts, cells = starts + stream.starts[0], np.arange(0, ids.size, self.length)
            stops = starts + self.length
        else:
            _, starts, stops = stream.pieces(starts, starts + self.length)
            cells = offsets(stops - starts)[:-1]
        first, beyond = docs.searchsorted(starts), docs.searchsorted(stops)
        opens = np.zeros(ids.size + 1, np.bool_)
        opens[:: self.length] = True
        opens[1:][docs[expand(first, beyond)] + (cells - starts).repeat(beyond - first)] = True
        return [ids, opens[:-1].reshape(ids.shape)]

    def learned(self, indices: Int64s, *, as_dict: bool) -> Flags:
        """For conversations, whether each label or target of these rows is to be learned."""
        mask = self._rows(self.documents.file.mapped["mask"], indices * self.length).view(np.bool_)
        return mask[:, :-1] if as_dict else mask[:, 1:]

    def documents_in(self, index: int) -> Int64s:
        return np.unique(self._marks(np.array([index * self.length]))[0])

    def _ids(self, starts: Int64s) -> Ids:
        return self._rows(self.documents.file.tokens, starts)

    def _rows(self, tokens: Ids, starts: Int64s) -> Ids:
        """A row of length + 1 of the file's ids, or of its mask, from each of these positions of the stream."""
        stream, width = self.documents.stream, self.length + 1
        # This view has every span of the file as a row, so that indexing it copies a batch in one call.
        shape = max(0, len(tokens) - self.length), width
        spans: Ids = np.ndarray(shape, tokens.dtype, tokens, strides=tokens.strides * 2)
        if len(stream.starts) == 1:
            return spans[starts + stream.starts[0]]
        in_file = stream[starts]
        rows = spans[in_file]
        broken = np.flatnonzero(stream[starts + self.length] - in_file != self.length)
        if broken.size:  # These windows run into the other side of a split, and are put together from pieces.
            _, piece_starts, piece_stops = stream.pieces(starts[broken], starts[broken] + width)
            rows[broken] = tokens[expand(piece_starts, piece_stops)].reshape(-1, width)
        return rows

    def _marks(self, starts: Int64s) -> tuple[Int64s, Int64s]:
        """The rows of `doc_ids` and of `positions`."""
        _, starts, stops = self.documents.stream.pieces(starts, starts + self.length)
        numbers, starts, stops = cut(self.documents.file.docs, starts, stops)
        doc_ids = self.documents.indices(numbers).repeat(stops - starts)
        positions = expand(np.zeros_like(starts), stops - starts)
        return doc_ids.reshape(-1, self.length), positions.reshape(-1, self.length)
