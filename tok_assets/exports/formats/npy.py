"""`.npy` has one document a row, cut or padded to `max_seq_len`. `.lengths.npy` says how much of each row is text."""

import io
from collections.abc import Iterator

import numpy as np

from tok_assets.exports.batch import CHUNK_TOKENS
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.ranges import expand
from tok_assets.training.padded import pad_rows


def write(job: Job) -> Iterator[Written]:
    file, width = job.split.file, job.options.max_seq_len
    n_rows, pad, dtype = max(1, CHUNK_TOKENS // width), file.pad, file.tokens.dtype
    for stem, batches in job.shards():
        with job.folder.create(f"{stem}.npy") as matrix, job.folder.create(f"{stem}.lengths.npy") as all_lengths:
            n_docs = n_tokens = 0
            matrix.skip(len(_header(dtype.str, 0, width)))
            all_lengths.skip(len(_header("<i8", 0)))
            for batch in batches:
                for first in range(0, len(batch), n_rows):
                    rows = batch[first : first + n_rows]
                    leading = expand(rows.borders[:-1], rows.borders[:-1] + rows.n_leading)
                    ids, lengths = np.delete(rows.read(0, rows.n_tokens), leading), rows.sizes - rows.n_leading
                    matrix.write(pad_rows(ids, lengths, width, pad))
                    all_lengths.write(lengths)
                    n_docs, n_tokens = n_docs + len(lengths), n_tokens + len(ids)
            matrix.put(_header(dtype.str, n_docs, width), 0)
            all_lengths.put(_header("<i8", n_docs), 0)
        yield Written(matrix.name, n_docs, n_tokens)


def _header(dtype: str, *shape: int) -> bytes:
    """numpy leaves room for the first axis to grow, so the header's size does not depend on the number of rows."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
