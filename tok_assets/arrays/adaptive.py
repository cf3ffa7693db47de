"""The `adaptive` stage: a tokens file with each id replaced by its rank."""

import functools
from pathlib import Path

import numpy as np

from tok_assets.arrays.plan import Plan, Written, pass_over
from tok_assets.arrays.rank_map import meaning_of
from tok_assets.arrays.stretches import SLICE_TOKENS, DamagedFile, Stretch, in_batches, read_in_turn, release_tokens
from tok_assets.errors import UserError
from tok_assets.hdf5.file import Array, ArrayFile, Reserved, write_file
from tok_assets.hdf5.layout import Ids
from tok_assets.runtime.files import syncing
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Advance, Progress

ADAPTIVE_VERSION = 1


def adaptive_fingerprint(tokens: str, rank_map: ArrayFile) -> str:
    return fingerprint("adaptive", ADAPTIVE_VERSION, tokens, meaning_of(rank_map))


def plan_adaptive(name: str, tokens: ArrayFile, rank_map: ArrayFile, pool: Pool, progress: Progress) -> Plan:
    if tokens.attributes["vocabulary"] != rank_map.attributes["tokenizer_vocabulary"]:
        raise UserError(f"{tokens.path} and the rank map come from different tokenizers. Run `tok-assets build`.")
    write = pass_over(tokens, functools.partial(_write, tokens, rank_map), "Remapping", pool, progress)
    return Plan("adaptive", name, adaptive_fingerprint(tokens.fingerprint, rank_map), write)


def adaptive_attributes(tokens: ArrayFile, rank_map: ArrayFile) -> dict[str, object]:
    ranks, bos = rank_map["map"], tokens.attributes["bos"]
    return tokens.attributes | {
        "fingerprint": adaptive_fingerprint(tokens.fingerprint, rank_map),
        "vocabulary": rank_map.attributes["vocabulary"],
        "separator": int(ranks[tokens.attributes["separator"]]),
        "bos": int(ranks[bos]) if bos >= 0 else -1,
    }


def _write(tokens: ArrayFile, rank_map: ArrayFile, pool: Pool, advance: Advance, path: Path) -> Written:
    _, n_tokens, dtype = tokens.places["tokens"]
    datasets: dict[str, Array | Reserved] = {"tokenizer": tokens["tokenizer"]}
    datasets |= {name: rank_map[name] for name in ("map", "inverse", "cutoffs")}
    datasets |= {name: Reserved(*tokens.places[name][1:]) for name in ("docs", "hashes", "tokens")}
    output = write_file(path, datasets, adaptive_attributes(tokens, rank_map))
    with syncing(path):
        for n_done in pool.map(functools.partial(remap_batch, tokens, output), in_batches(tokens, pool)):
            n_tokens -= n_done
            advance(n_done * dtype.itemsize)
    if n_tokens:
        raise DamagedFile(tokens.path)
    return Written(output)


def remap_batch(tokens: ArrayFile, output: ArrayFile, stretches: list[Stretch]) -> int:
    """Runs on a worker, and returns how many tokens it wrote."""
    ranks = output["map"]
    for stretch, arrays in read_in_turn(stretches, ranks.dtype):
        remap_in_place(arrays.tokens, ranks)
        release_tokens(tokens, stretch.first_token, stretch.first_token + stretch.n_tokens)
        stretch.moved_to(output, stretch.first_token, stretch.first_doc).write(arrays)
    return sum(stretch.n_tokens for stretch in stretches)


def remap_in_place(token_ids: Ids, ranks: Ids) -> None:
    for at in range(0, len(token_ids), SLICE_TOKENS):
        some = token_ids[at : at + SLICE_TOKENS]
        np.take(ranks, some.astype(np.intp), out=some, mode="wrap")  # The ids are in range; "raise" would buffer.
