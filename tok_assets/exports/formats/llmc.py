"""`.bin` holds 256 int32 (magic, version, number of tokens, zeros), then ids with the separator before each document.

Shards are of equal size, because llm.c stops at a last shard that is smaller than one batch.
"""

import struct
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tok_assets.errors import UserError
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.hdf5.layout import Ids

HEADER = struct.Struct("<3i1012x")
# By bytes per id: the magic and version, the script that reads them, and the id that it expects before a document.
LAYOUTS = {2: ((20240520, 1), "train_gpt2", 50_256), 4: ((20240801, 7), "train_llama3.py", 128_000)}
SHARD_TOKENS = 100_000_000
MOST_SHARD_TOKENS = 1 << 30  # The reader seeks with a 32-bit number of bytes.


def write(job: Job) -> Iterator[Written]:
    file, borders = job.split.file, _shard_borders(job)
    layout, script, opening = LAYOUTS[file.tokens.itemsize]
    if opening not in (file.separator, file.bos) or file.is_adaptive:
        job.notify(
            f"llm.c's {script} reads these shards, and takes id {opening} for the border between documents. Here the "
            f"separator is id {file.separator}, of {file.vocab_size:,}: give it this vocabulary's size and tokenizer."
        )
    n_docs = np.zeros(len(borders) - 1, np.int64)  # A document counts for the shard in which it begins.

    def chunks() -> Iterator[Ids]:
        n_read = 0
        for batch in job.split.batches():
            n_docs[:] += np.diff(batch.borders[:-1].searchsorted(np.subtract(borders, n_read)))
            n_read += batch.n_tokens
            yield from batch.stream()

    stream, ids = chunks(), file.tokens[:0]
    for number, (start, stop) in enumerate(pairwise(borders)):
        with job.folder.create(f"{job.numbered(number)}.bin") as data:
            data.write(HEADER.pack(*layout, stop - start))
            n_missing = stop - start
            while n_missing:
                taken, ids = np.split(ids if len(ids) else next(stream), [n_missing])
                data.write(taken)
                n_missing -= len(taken)
        yield Written(data.name, int(n_docs[number]), stop - start)


def _shard_borders(job: Job) -> list[int]:
    split, n_tokens, batch_tokens = job.split.name, job.split.n_tokens, job.options.batch_tokens
    shard_tokens = job.options.shard_tokens or SHARD_TOKENS
    if shard_tokens > MOST_SHARD_TOKENS:
        raise UserError(f"llm.c reads at most {MOST_SHARD_TOKENS:,} tokens of a shard. Lower `shard_tokens`.")
    n_shards = -(-n_tokens // shard_tokens)
    if n_tokens // n_shards <= batch_tokens and split != "test":  # llm.c reads no test data.
        more = "Raise `validation` or add held-out data" if split == "val" else "Export more text"
        raise UserError(
            f"A {split} shard would have {n_tokens // n_shards:,} tokens, and llm.c needs more than one batch, of "
            f"{batch_tokens:,}, in each. {'Raise `shard_tokens`' if n_shards > 1 else more}, or set `batch_tokens` to "
            "your batch size × sequence length × processes."
        )
    return [n_tokens * number // n_shards for number in range(n_shards + 1)]
