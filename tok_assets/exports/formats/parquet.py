"""`.parquet` has the columns `input_ids` and `labels`, as lists of int32. A row is a document: `[BOS] text SEP`.

With `packing = "whole"` a row holds several documents, without padding, and `seq_lengths` has their lengths. Labels
are not shifted, and are -100 at each document's first position.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tok_assets.errors import UserError
from tok_assets.exports.batch import Batch, reorder
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.training.packing import RowPlan
from tok_assets.training.ranges import offsets

IGNORED = -100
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
                n_split, longest = n_split + int((batch.sizes > length).sum()), max(longest, int(batch.sizes.max()))
                for columns in _row_groups(batch, length):
                    writer.write_table(pa.table(columns, schema=schema))
                    n_rows += len(columns[0])
        yield Written(data.name, n_docs, n_tokens)
    if length:
        job.notify(
            f"{job.selection.name} has {n_rows:,} rows, {job.selection.n_tokens / (n_rows * length):.1%} full. "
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
        step = -(-GROUP_TOKENS // length) * length if length and len(some) == 1 else some.n_tokens
        for start in range(0, some.n_tokens, step):
            yield _columns(some, start, min(start + step, some.n_tokens), length)


def _columns(batch: Batch, start: int, stop: int, length: int) -> list[pa.ListArray]:
    ids = np.empty(stop - start, np.int32)
    ids[-1] = batch.files[0].separator  # Read one place further on, the stream has each separator after its document.
    following = batch.read(start, min(stop + 1, batch.n_tokens))[1:]
    ids[: len(following)] = following
    piece_borders = row_borders = batch.borders.clip(start, stop) - start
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
    labels[piece_borders[:-1]] = IGNORED
    return [_lists(ids, row_borders), _lists(labels, row_borders), *more]


def _lists(values: Ids, borders: Int64s) -> pa.ListArray:
    return pa.ListArray.from_arrays(borders.astype(np.int32), values.astype(np.int32, copy=False))
