"""The `counts` stage: how often each id occurs in a tokens file.

The `tokens` stage counts as it writes, into the dataset `id_counts`. The ids are read again only if that is
damaged, or if release 0.1.0 wrote the file.
"""

import functools
from pathlib import Path

import numpy as np
import xxhash

from tok_assets.arrays.parts import StoredPart, parts_of
from tok_assets.hdf5.file import ArrayFile, write_file
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.files import new_path
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Advance, Progress

COUNTS_VERSION = 1


def counts_fingerprint(tokens: str) -> str:
    return fingerprint("counts", COUNTS_VERSION, tokens)


def write_counts(tokens: ArrayFile, folder: Path, pool: Pool, progress: Progress) -> ArrayFile:
    n_bytes = tokens.places["tokens"].n_bytes
    return pool.share_out(functools.partial(_write, tokens, folder), n_bytes, progress.expect("Counting", n_bytes))


def add_counts(counts: Int64s, token_ids: Ids) -> None:
    np.add.at(counts, token_ids, 1)  # A fifth faster than `bincount`, which first copies the ids and finds the highest.


def with_checksum(counts: Int64s) -> Int64s:
    """Return the content of `id_counts`."""
    return np.append(counts, xxhash.xxh32_intdigest(counts.data))


def _write(tokens: ArrayFile, folder: Path, pool: Pool, advance: Advance) -> ArrayFile:
    attributes = {key: tokens.attributes[key] for key in ("vocab_size", "vocabulary", "split")}
    attributes["fingerprint"] = counts_fingerprint(tokens.fingerprint)
    with new_path(folder) as path:
        return write_file(path, {"counts": _counts_of(tokens, pool, advance)}, attributes)


def _counts_of(tokens: ArrayFile, pool: Pool, advance: Advance) -> Int64s:
    ids = tokens.places["tokens"]
    if "id_counts" in tokens.places and np.array_equal(stored := tokens["id_counts"], with_checksum(stored[:-1])):
        advance(ids.n_bytes)
        return stored[:-1]
    pool.expect(ids.length // 2)
    counts = np.zeros(tokens.attributes["vocab_size"], np.int64)
    for more in pool.map(count_task, pool.in_tasks(list(parts_of(tokens)), lambda part: part.n_bytes)):
        counts += more
        advance(int(more.sum()) * ids.dtype.itemsize)
    return counts


def count_task(parts: list[StoredPart]) -> Int64s:
    counts = np.zeros(parts[0].file.attributes["vocab_size"], np.int64)
    for part in parts:
        add_counts(counts, part.read()["tokens"])
    return counts
