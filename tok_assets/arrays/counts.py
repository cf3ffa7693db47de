"""The `counts` stage: how often each id occurs in a tokens file."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tok_assets.arrays.plan import Plan, Written, pass_over
from tok_assets.arrays.stretches import SLICE_TOKENS, Stretch, in_batches, read_in_turn
from tok_assets.hdf5.file import ArrayFile, write_file
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Advance, Progress

COUNTS_VERSION = 1


def counts_fingerprint(tokens: str) -> str:
    return fingerprint("counts", COUNTS_VERSION, tokens)


def plan_counts(name: str, tokens: ArrayFile, pool: Pool, progress: Progress) -> Plan:
    write = pass_over(tokens, functools.partial(_write, tokens), "Counting", pool, progress)
    return Plan("counts", name, counts_fingerprint(tokens.fingerprint), write)


def _write(tokens: ArrayFile, pool: Pool, advance: Advance, path: Path) -> Written:
    attributes = {key: tokens.attributes[key] for key in ("vocab_size", "vocabulary", "split")}
    attributes["fingerprint"] = counts_fingerprint(tokens.fingerprint)
    return Written(write_file(path, {"counts": _count(tokens, pool, advance)}, attributes))


def _count(tokens: ArrayFile, pool: Pool, advance: Advance) -> Int64s:
    dtype, vocab_size = tokens.places["tokens"].dtype, tokens.attributes["vocab_size"]
    counts = np.zeros(vocab_size, np.int64)
    for more in pool.map(functools.partial(count_batch, dtype, vocab_size), in_batches(tokens, pool)):
        counts += more
        advance(int(more.sum()) * dtype.itemsize)
    return counts


def count_batch(dtype: np.dtype[Any], vocab_size: int, stretches: list[Stretch]) -> Int64s:
    """Runs on a worker."""
    counts = np.zeros(vocab_size, np.int64)
    for _, arrays in read_in_turn(stretches, dtype):
        add_counts(counts, arrays.tokens)
    return counts


def add_counts(counts: Int64s, token_ids: Ids) -> None:
    step = max(2 * SLICE_TOKENS, 2 * len(counts))  # Each slice also costs a pass over the counts.
    for at in range(0, len(token_ids), step):
        counts += np.bincount(token_ids[at : at + step], minlength=len(counts))
