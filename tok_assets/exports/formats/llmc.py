"""`.bin` holds 256 int32 (magic, version, number of tokens, zeros), then ids with the separator before each document.

Shards are of equal size, because llm.c stops at a last shard that is smaller than one batch.
"""

import struct
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tok_assets.errors import UserError
from tok_assets.exports.job import Job, Written
from tok_assets.hdf5.layout import Ids
from tok_assets.training.ranges import offsets

HEADER = struct.Struct("<3i1012x")
MAGIC = 20240520
SHARD_TOKENS = 100_000_000


def write(job: Job) -> Iterator[Written]:
    shard_tokens = job.options.shard_tokens or SHARD_TOKENS
    if shard_tokens >= 2**31:
        raise UserError(f"An llm.c shard holds at most {2**31 - 1:,} tokens. Lower `shard_tokens`.")
    n_tokens = sum(int(batch.sizes.sum()) for batch in job.selection.batches())
    n_shards = -(-n_tokens // shard_tokens)
    borders = [n_tokens * number // n_shards for number in range(n_shards + 1)]

    n_docs, n_read = np.zeros(n_shards, np.int64), 0  # A document counts for the shard in which it begins.

    def chunks() -> Iterator[Ids]:
        nonlocal n_read
        for batch in job.selection.batches():
            begins = n_read + offsets(batch.sizes)
            n_docs[:] += np.diff(begins[:-1].searchsorted(borders))
            n_read = int(begins[-1])
            yield from batch.stream()

    stream, ids = chunks(), np.empty(0, np.uint16)
    for number, (start, stop) in enumerate(pairwise(borders)):
        with job.folder.create(f"{job.numbered(number)}.bin") as data:
            data.write(HEADER.pack(MAGIC, 1, stop - start))
            n_missing = stop - start
            while n_missing:
                taken, ids = np.split(ids if len(ids) else next(stream), [n_missing])
                data.write(taken)
                n_missing -= len(taken)
        yield Written(data.path, int(n_docs[number]), stop - start)
