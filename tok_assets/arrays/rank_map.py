"""The `rank_map` stage: ids ordered by falling count, and the cluster borders for an adaptive softmax."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tok_assets.arrays.cutoffs import best_cutoffs
from tok_assets.arrays.settings import AdaptiveSettings
from tok_assets.errors import UserError
from tok_assets.hdf5.file import ArrayFile, write_file
from tok_assets.hdf5.layout import Ids, Int64s, id_dtype
from tok_assets.runtime.files import new_path
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.tokenizer.model import Facts

RANK_VERSION = 1
DEFAULT_CLUSTERS = 2


def ids_by_rank(counts: Int64s) -> Ids:
    """Return the dataset `inverse`, which lists the most frequent id first. Ties go to the lower id."""
    return np.argsort(-counts, kind="stable").astype(id_dtype(len(counts)))


def total_counts(files: Iterable[ArrayFile], vocab_size: int) -> Int64s:
    return sum((file["counts"] for file in files), np.zeros(vocab_size, np.int64))


def rank_fingerprint(inputs: Iterable[str], facts: Facts, settings: AdaptiveSettings) -> str:
    return fingerprint("rank_map", RANK_VERSION, sorted(inputs), facts.vocabulary, settings_fingerprint(settings))


def settings_fingerprint(settings: AdaptiveSettings) -> str:
    """Whether the map is pinned matters, but not where the pinned file lies."""
    return fingerprint(bool(settings.load), settings.clusters, settings.cutoffs)


def pinned_fingerprint(pinned: ArrayFile, facts: Facts, settings: AdaptiveSettings) -> str:
    """Raises UserError unless `pinned` is a sound rank map for this vocabulary."""
    if "tokenizer_vocabulary" not in pinned.attributes:
        raise UserError(f"{pinned.path} is not a rank map. Set [adaptive] load to a rank_map.h5.")
    if pinned.attributes["tokenizer_vocabulary"] != facts.vocabulary:
        raise UserError(
            f"{pinned.path} was made for another vocabulary than that of {facts.name}. Pin its tokenizer too, "
            "with [tokenizer] load, or remove [adaptive] load."
        )
    if fault := map_fault(pinned):
        raise UserError(f"{pinned.path} is damaged: {fault}. Restore it, or remove [adaptive] load.")
    return rank_fingerprint([meaning_of(pinned)], facts, settings)


def meaning_of(rank_map: ArrayFile) -> str:
    """Return a fingerprint of all that an adaptive file takes from the map. A refit to the same ranks keeps it."""
    return fingerprint(rank_map.attributes["vocabulary"], rank_map["cutoffs"].tolist())


def map_fault(rank_map: ArrayFile) -> str | None:
    inverse = rank_map["inverse"]
    if not np.array_equal(inverse, ids_by_rank(rank_map["counts"])):
        return "`inverse` does not list the ids by falling count"
    if not np.array_equal(rank_map["map"], np.argsort(inverse)):
        return "`map` is not the permutation that undoes `inverse`"
    if rank_map.attributes["checksum"] != _checksum(rank_map["counts"], rank_map["cutoffs"]):
        return "`counts` or `cutoffs` is not as it was written"
    return None


def write_rank_map(
    folder: Path, counts: Int64s, kept_cutoffs: Sequence[int], facts: Facts, settings: AdaptiveSettings, version: str
) -> ArrayFile:
    """`kept_cutoffs` are those of a pinned map, and `version` is the new file's fingerprint."""
    inverse = ids_by_rank(counts)
    chosen = settings.cutoffs or kept_cutoffs or best_cutoffs(counts[inverse], settings.clusters or DEFAULT_CLUSTERS)
    if chosen and chosen[-1] >= facts.vocab_size:
        raise UserError(f"[adaptive] cutoffs must stay below the vocabulary's size, {facts.vocab_size:,}. Lower them.")
    cutoffs = np.array(chosen, "<i8")
    datasets = {
        "map": np.argsort(inverse).astype(inverse.dtype),
        "inverse": inverse,
        "counts": counts,
        "cutoffs": cutoffs,
    }
    attributes = {
        "fingerprint": version,
        "vocab_size": facts.vocab_size,
        "vocabulary": fingerprint(facts.vocabulary, inverse.tobytes()),
        "tokenizer_vocabulary": facts.vocabulary,
        "settings": settings_fingerprint(settings),
        "checksum": _checksum(counts, cutoffs),
    }
    with new_path(folder) as path:
        return write_file(path, datasets, attributes)


def _checksum(counts: Int64s, cutoffs: Int64s) -> str:
    return fingerprint(counts.tobytes(), cutoffs.tobytes())
