"""`.bin` holds bare ids, with the separator after each document. A document is one sequence.

`.idx` holds the magic, version 1, the type code, the number of sequences and that of document bounds; then int32
lengths, int64 byte offsets and int64 document bounds.
"""

import os
import struct
from collections.abc import Iterator

import numpy as np

from tok_assets import ranges
from tok_assets.errors import UserError
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.exports.split import BATCH_DOCS
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.ranges import offsets

HEADER = struct.Struct("<9sQBQQ")
TYPE_CODES = {2: 8, 4: 4}  # By bytes per id: uint16, and int32, whose bytes are our uint32's.


def write(job: Job) -> Iterator[Written]:
    id_bytes = job.split.file.tokens.itemsize
    for stem, batches in job.shards():
        with job.folder.create(f"{stem}.idx") as index:
            index.skip(HEADER.size)
            yield (data := job.write_ids(f"{stem}.bin", batches, lambda borders: index.write(_lengths(borders))))
            n_bytes = 0  # The offsets come from reading the lengths back, so that no table of all documents is held.
            for rows in ranges.batches(data.n_docs, BATCH_DOCS):
                lengths = np.frombuffer(os.pread(index.fd, 4 * len(rows), HEADER.size + 4 * int(rows[0])), "<i4")
                begins = n_bytes + offsets(lengths.astype(np.int64)) * id_bytes
                index.write(begins[:-1])
                n_bytes = int(begins[-1])
            for bounds in ranges.batches(data.n_docs + 1, BATCH_DOCS):
                index.write(bounds)
            index.put(HEADER.pack(b"MMIDIDX\0\0", 1, TYPE_CODES[id_bytes], data.n_docs, data.n_docs + 1), 0)


def _lengths(borders: Int64s) -> Ids:
    if (lengths := np.diff(borders)).max() >= 2**31:
        raise UserError(f"Megatron holds at most {2**31 - 1:,} tokens in a document. Split the text into several.")
    return lengths.astype("<i4")
