"""Whole documents packed into padded rows: the rows of `packing="whole"`.

A plan of all documents would grow with the corpus, so documents are packed in groups, and a group's plan is made when
one of its rows is read. A group is a sample of the whole source: every n-th run of `RUN_DOCS` documents.
Saved states rest on these groups and on the plan, so a change to either must raise `STATE_VERSION`.
"""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.ranges import expand, offsets, places_by_value
from tok_assets.training.batches import Flags, borders_of, ignore_padding, positions_between
from tok_assets.training.packing import Overlong, RowPlan, count_rows, kept_sizes
from tok_assets.training.reader import Documents

GROUP_DOCS = 1 << 17
RUN_DOCS = 256
MAPPED_RUNS = 32  # Reading a run's sizes can map 2 MB of the file, so the pages are released after this many runs.


class _Filled(NamedTuple):
    inputs: Ids
    targets: Ids
    opens: Flags
    n_used: Int64s  # The ids in each row before its padding, as a column.
    cells: Int64s  # Where each piece begins in the flattened rows.
    documents: Int64s  # The document of each piece.


class PackedRows:
    def __init__(self, documents: Documents, length: int, doc_ids: bool, overlong: Overlong | None, pad: int) -> None:
        self.documents, self.length, self.doc_ids, self._pad = documents, length, doc_ids, pad
        self._overlong = overlong or "split"
        self._is_chat = bool(documents.file.train_on)  # A conversation's own tokens frame it, so it has no separator.
        self.group_sizes = np.zeros(-(-len(documents) // GROUP_DOCS), np.int64)  # The rows in each group.
        self.n_tokens = 0  # What `overlong` leaves of the documents.
        n_overlong = longest = 0
        for group in range(len(self.group_sizes)):
            sizes = self._sizes(group)
            self.group_sizes[group] = count_rows(sizes, length, self._overlong)
            kept = kept_sizes(sizes, length, self._overlong)
            self.n_tokens += int(kept.sum()) + self._is_chat * int(np.count_nonzero(kept))  # Separators count too.
            n_overlong, longest = n_overlong + int((sizes > length).sum()), max(longest, int(sizes.max()))
        if n_overlong and self._is_chat and not overlong:
            raise UserError(
                f"{documents.file.path}: {n_overlong:,} of {len(documents):,} conversations are longer than a row of "
                f'{length:,} tokens, and up to {longest:,}. Raise `length`, or pass overlong="drop", "cut" or "split".'
            )
        self._first_rows = offsets(self.group_sizes)
        self._plans: dict[int, RowPlan] = {}
        self.most_plans = 2  # A loader goes through one group after the other, and a batch can span two.

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def n_rows_for(self, n_tokens: int) -> int:
        return n_tokens * len(self) // max(1, self.n_tokens)

    def tuple_columns(self, indices: Int64s) -> list[npt.NDArray[Any]]:
        """The arguments of `tuple_batch`."""
        rows = self._fill(indices)
        targets = rows.targets.astype(np.int64)
        ignore_padding(targets, rows.n_used)
        if not self.doc_ids:
            return [rows.inputs, targets]
        borders = borders_of(rows.opens)
        owners = np.full(len(borders) - 1, -1)
        owners[borders.searchsorted(rows.cells)] = rows.documents
        marks = owners.repeat(np.diff(borders)), positions_between(borders).astype(np.int64)
        return [rows.inputs, targets, *(mark.reshape(targets.shape) for mark in marks)]

    def dict_columns(self, indices: Int64s) -> list[npt.NDArray[Any]]:
        """The arguments of `dict_batch`. The ids are the targets, so that each document ends with its separator."""
        rows = self._fill(indices)
        return [rows.inputs if self._is_chat else rows.targets, rows.opens, rows.n_used]

    def learned(self, indices: Int64s, *, as_dict: bool) -> Flags:
        """For conversations, whether each label or target of these rows is to be learned."""
        _, cells, documents, starts, stops = self._pieces(indices)
        doc_starts, doc_stops = self._extents(documents)
        shift = 0 if as_dict else 1
        starts, stops = doc_starts + starts + shift, np.minimum(doc_starts + stops + shift, doc_stops)
        learned, mask = np.zeros(len(indices) * self.length, np.uint8), self.documents.file.mapped["mask"]
        for cell, start, stop in zip(cells.tolist(), starts.tolist(), stops.tolist(), strict=True):
            learned[cell : cell + stop - start] = mask[start:stop]
        return learned.view(np.bool_).reshape(-1, self.length)

    def documents_in(self, index: int) -> Int64s:
        return self._fill(np.array([index])).documents

    def _fill(self, indices: Int64s) -> _Filled:
        """A document stands as `SEP [BOS] text` in the inputs, and as `[BOS] text SEP` in the targets."""
        file, shape = self.documents.file, (len(indices), self.length)
        n_used, cells, documents, starts, stops = self._pieces(indices)
        doc_starts, doc_stops = self._extents(documents)
        starts, stops = doc_starts + starts, doc_starts + stops

        ids = np.full(len(indices) * self.length + 1, self._pad, file.tokens.dtype)
        into, tokens = ids.data, file.tokens.data
        ends = cells + stops - starts
        for cell, end, start, stop in zip(cells.tolist(), ends.tolist(), starts.tolist(), stops.tolist(), strict=True):
            into[cell:end] = tokens[start:stop]
        inputs, targets = ids[:-1].reshape(shape), ids[1:].reshape(shape).copy()
        targets[:, -1] = self._pad
        following = np.where(stops == doc_stops, file.separator, file.tokens.take(stops, mode="clip"))
        targets.ravel()[ends - 1] = following

        opens, padded = np.zeros(shape, np.bool_), np.flatnonzero(n_used < self.length)
        opens.ravel()[cells] = opens[padded, n_used[padded]] = True
        return _Filled(inputs, targets, opens, n_used[:, None], cells, documents)

    def _extents(self, indices: Int64s) -> tuple[Int64s, Int64s]:
        starts, stops = self.documents.extents(indices)
        return starts + 1 if self._is_chat else starts, stops

    def _pieces(self, indices: Int64s) -> tuple[Int64s, ...]:
        """The tokens in each row; then each piece's first cell, its document, and its start and stop in that."""
        n_used, by_group = np.empty_like(indices), []
        for group, rows in places_by_value(self._first_rows.searchsorted(indices, "right") - 1):
            counts, members, starts, stops = self._plan(group).pieces(indices[rows] - self._first_rows[group])
            begins = offsets(stops - starts)
            row_begins = begins[offsets(counts)]
            n_used[rows] = row_begins[1:] - row_begins[:-1]
            cells = begins[:-1] + (rows * self.length - row_begins[:-1]).repeat(counts)
            runs, places = np.divmod(members, RUN_DOCS)
            by_group.append((cells, (runs * len(self.group_sizes) + group) * RUN_DOCS + places, starts, stops))
        return n_used, *np.concatenate(by_group, axis=1)

    def _plan(self, group: int) -> RowPlan:
        if group not in self._plans:
            if len(self._plans) >= self.most_plans:
                del self._plans[next(iter(self._plans))]
            self._plans[group] = RowPlan(self._sizes(group), self.length, self._overlong)
        return self._plans[group]

    def _sizes(self, group: int) -> Int64s:
        """The tokens of each of a group's documents."""
        n_docs = len(self.documents)
        firsts = np.arange(group * RUN_DOCS, n_docs, len(self.group_sizes) * RUN_DOCS)
        sizes = []
        for runs in np.split(firsts, range(MAPPED_RUNS, len(firsts), MAPPED_RUNS)):
            starts, stops = self._extents(expand(runs, np.minimum(runs + RUN_DOCS, n_docs)))
            sizes.append(stops - starts)
            if len(self.group_sizes) > 1:
                self.documents.file.mapped.release_pages()
        return np.concatenate(sizes)
