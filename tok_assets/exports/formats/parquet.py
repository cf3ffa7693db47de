"""`.parquet` has the columns `input_ids` and `labels`, as lists of int32. A row is a document: `[BOS] text SEP`.

With `packing = "whole"` a row holds several documents, without padding, and `seq_lengths` has their lengths. Labels
are not shifted, and are -100 at each document's first position. A conversation is its template's ids, with no
separator, and its labels are also -100 where its mask is 0.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tok_assets.errors import UserError
from tok_assets.exports.batch import Batch, needs_mask, reorder
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.ranges import offsets
from tok_assets.training.batches import NOT_LEARNED, Flags
from tok_assets.training.packing import RowPlan
from tok_assets.training.reader import TokenFile

GROUP_TOKENS = 1 << 21  # About one row group, and what is packed at a time.
MOST_ROW_TOKENS = 1 << 25  # A row is written from memory, where it takes some 25 bytes a token.
TRL_MAX_LENGTH = 1024
# The dictionary encoding already stores an id in two bytes. Snappy would save a sixth more, for 40% more time.
WRITER_OPTIONS = {"compression": "none", "write_statistics": False}


def write(job: Job) -> Iterator[Written]:
    length = job.options.max_seq_len if job.options.packing == "whole" else 0
    names = ["input_ids", "labels", "seq_lengths"] if length else ["input_ids", "labels"]
    schema = pa.schema(dict.fromkeys(names, pa.list_(pa.int32())))
    n_rows = n_split = longest = 0
    for stem, batches in job.shards():
        n_docs = n_tokens = 0
        with job.folder.create(f"{stem}.parquet") as data, pq.ParquetWriter(data, schema, **WRITER_OPTIONS) as writer:
            for batch in batches:
                n_docs, n_tokens = n_docs + len(batch), n_tokens + batch.n_tokens
                sizes = batch.sizes - (is_chat := _is_conversation(batch))
                n_split, longest = n_split + int((sizes > length).sum()), max(longest, int(sizes.max()))
                if length and (sizes[is_chat] > length).any():
                    raise _overlong(batch.files, length)
                for columns in _row_groups(batch, length):
                    writer.write_table(pa.table(columns, schema=schema))
                    n_rows += len(columns[0])
        yield Written(data.name, n_docs, n_tokens)
    if length:
        job.notify(
            f"{job.split.name} has {n_rows:,} rows, {job.split.n_tokens / (n_rows * length):.1%} full. "
            f"Documents over {length:,} tokens, which go on in other rows: {n_split:,}."
        )
    if min(longest, length or longest) > TRL_MAX_LENGTH:
        job.notify(f"TRL's SFTTrainer cuts these rows at {TRL_MAX_LENGTH:,} tokens, unless you set max_length=None.")


def _row_groups(batch: Batch, length: int) -> Iterator[list[pa.ListArray]]:
    """The columns of each row group. A `length` of 0 leaves each document a row of its own."""
    if min(batch.sizes.max(), length or np.inf) > MOST_ROW_TOKENS:
        raise UserError(
            f"A Parquet row holds at most {MOST_ROW_TOKENS:,} tokens, and a document has {batch.sizes.max():,}. "
            "Set `packing` to whole, with your model's `max_seq_len`."
        )
    for some in batch.divide(GROUP_TOKENS):
        # A document that is longer than a row group is packed a number of whole rows at a time.
        is_long = length and some.sizes[0] > length + 1 and len(some) == 1
        step = -(-GROUP_TOKENS // length) * length if is_long else some.n_tokens
        for start in range(0, some.n_tokens, step):
            yield _columns(some, start, min(start + step, some.n_tokens), length)


def _columns(batch: Batch, start: int, stop: int, length: int) -> list[pa.ListArray]:
    ids = np.empty(stop - start, np.int32)
    ids[-1] = batch.files[0].separator  # Read one place further on, the stream has each separator after its document.
    following = batch.read(start, min(stop + 1, batch.n_tokens))[1:]
    ids[: len(following)] = following
    piece_borders = batch.borders.clip(start, stop) - start
    if (is_chat := _is_conversation(batch)).any():
        ids = np.delete(ids, piece_borders[1:][is_chat] - 1)
        piece_borders = piece_borders - offsets(is_chat.astype(int))
    row_borders = piece_borders
    more = []
    if length:
        plan = RowPlan(np.diff(piece_borders), length)
        counts, documents, starts, stops = plan.pieces(np.arange(len(plan)))
        places = piece_borders[documents] + starts
        cuts = np.append(np.sort(places), len(ids))
        ids, piece_borders = reorder(ids, cuts, cuts.searchsorted(places)), offsets(stops - starts)
        row_borders = piece_borders[offsets(counts)]
        more = [_lists(stops - starts, offsets(counts))]
    labels = ids.copy()
    labels[piece_borders[:-1]] = NOT_LEARNED
    if any(map(needs_mask, batch.files)):
        labels[ids < 0] = NOT_LEARNED
        ids = np.maximum(ids, ~ids)
    return [_lists(ids, row_borders), _lists(labels, row_borders), *more]


def _is_conversation(batch: Batch) -> Flags:
    return np.array([bool(file.train_on) for file in batch.files])[batch.sources]


def _overlong(files: Sequence[TokenFile], length: int) -> UserError:
    sizes = np.concatenate([np.diff(file.docs, append=file.n_tokens) - 1 for file in files if file.train_on])
    return UserError(
        f"{(sizes > length).sum():,} of {len(sizes):,} conversations are longer than a row of {length:,} tokens. "
        f"Raise `max_seq_len` to {sizes.max():,}, or export a conversation a row, without `packing`."
    )


def _lists(values: Ids, borders: Int64s) -> pa.ListArray:
    return pa.ListArray.from_arrays(borders.astype(np.int32), values.astype(np.int32, copy=False))
