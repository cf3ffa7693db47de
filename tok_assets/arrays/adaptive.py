"""The `adaptive` stage: a tokens file with each id replaced by its rank."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tok_assets.arrays.parts import Columns, StoredPart, parts_of, write_parts
from tok_assets.arrays.rank_map import meaning_of
from tok_assets.errors import UserError, damaged_file
from tok_assets.hdf5.file import Array, ArrayFile, Reserved, write_file
from tok_assets.hdf5.layout import Ids
from tok_assets.runtime.files import new_path
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.page_cache import load_meanwhile, release
from tok_assets.runtime.pages import Edge, write_edges
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Advance, Progress

ADAPTIVE_VERSION = 1
SLICE_TOKENS = 1 << 16  # numpy widens ids to 8 bytes to look them up, and this many stay in the processor's cache.


def adaptive_fingerprint(tokens: str, rank_map: ArrayFile) -> str:
    return fingerprint("adaptive", ADAPTIVE_VERSION, tokens, meaning_of(rank_map))


def adaptive_attributes(tokens: ArrayFile, rank_map: ArrayFile) -> dict[str, object]:
    ranks, bos = rank_map["map"], tokens.attributes["bos"]
    copied = ("format_version", "vocab_size", "split", "family", "train_on")
    return {key: tokens.attributes[key] for key in copied if key in tokens.attributes} | {
        "fingerprint": adaptive_fingerprint(tokens.fingerprint, rank_map),
        "vocabulary": rank_map.attributes["vocabulary"],
        "separator": int(ranks[tokens.attributes["separator"]]),
        "bos": int(ranks[bos]) if bos >= 0 else -1,
    }


def write_adaptive(tokens: ArrayFile, rank_map: ArrayFile, folder: Path, pool: Pool, progress: Progress) -> ArrayFile:
    if tokens.attributes["vocabulary"] != rank_map.attributes["tokenizer_vocabulary"]:
        raise UserError(f"{tokens.path} and the rank map come from different tokenizers. Run `tok-assets build`.")
    write, n_bytes = functools.partial(_write, tokens, rank_map, folder), tokens.places["tokens"].n_bytes
    return pool.share_out(write, n_bytes, progress.expect("Remapping", n_bytes))


def remap_in_place(token_ids: Ids, ranks: Ids) -> None:
    for at in range(0, len(token_ids), SLICE_TOKENS):
        some = token_ids[at : at + SLICE_TOKENS]
        np.take(ranks, some.astype(np.intp), out=some, mode="wrap")  # The ids are in range; "raise" would buffer.


def _write(tokens: ArrayFile, rank_map: ArrayFile, folder: Path, pool: Pool, advance: Advance) -> ArrayFile:
    parts, n_tokens = list(parts_of(tokens)), tokens.places["tokens"].length
    if sum(part.n_tokens for part in parts) != n_tokens:
        raise damaged_file(tokens.path)
    datasets: dict[str, Array | Reserved] = {"tokenizer": tokens["tokenizer"]}
    datasets |= {name: rank_map[name] for name in ("map", "inverse", "cutoffs")}
    datasets |= {name: Reserved(*tokens.places[name][1:]) for name in tokens.columns}
    pool.expect(n_tokens // 2)
    tasks = list(pool.in_tasks(parts, lambda part: part.n_bytes))
    with new_path(folder) as path:
        output = write_file(path, datasets, adaptive_attributes(tokens, rank_map))
        for edges, task in zip(pool.map(functools.partial(remap_task, rank_map, output), tasks), tasks, strict=True):
            write_edges(path, edges)
            advance(sum(part.n_bytes for part in task))
    return output


def remap_task(rank_map: ArrayFile, output: ArrayFile, parts: list[StoredPart]) -> list[Edge]:
    load_meanwhile([part.range_of_ids for part in parts])
    ranks = rank_map["map"]

    def contents() -> Iterator[Columns]:
        for part in parts:
            columns = part.read()
            remap_in_place(columns["tokens"], ranks)
            release([part.range_of_ids])  # The ranks can then reuse the ids' pages of memory.
            yield columns

    return write_parts(output, parts, contents())
