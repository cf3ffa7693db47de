"""Training documents that hold much of one held-out document, by its word n-grams."""

import functools
from pathlib import Path

import numpy as np

from tok_assets.corpus.model import Corpus, Part
from tok_assets.curate import words
from tok_assets.curate.cache import cached_by_part, content_of
from tok_assets.curate.exact import distinct, repeats_across
from tok_assets.curate.hash_set import HashSet
from tok_assets.curate.rule import Context, Drops
from tok_assets.curate.words import words_of_part
from tok_assets.hdf5.layout import Hashes, Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.files import random_name
from tok_assets.runtime.fingerprints import fingerprint

MAX_HOLDERS = 10  # An n-gram that more held-out documents have is boilerplate, such as a benchmark's instructions.

_ARRAYS = ("keys", "bits", "holders", "n_ngrams")


def contaminated(corpus: Corpus, context: Context) -> Drops:
    table = context.settings
    named = table.decontaminate if isinstance(table.decontaminate, tuple) else None
    held_out = [each for each in context.held_out if named is None or each.name in named]
    if not held_out:
        return Drops(np.empty(0, np.int64))
    index = context.once("held-out n-grams", lambda: _write_index(held_out, context))
    key = fingerprint(words.VERSION, [each.fingerprint for each in held_out], table.ngram, table.overlap)
    search = functools.partial(_search_part, index, table.ngram, table.overlap)
    paths = cached_by_part([corpus], context, "Decontaminating", key, search)
    found = [np.frombuffer(content_of(path), np.int64).reshape(2, -1) for path in paths]
    numbers = np.concatenate([start + each[0] for start, each in zip(corpus.starts, found, strict=False)])
    return Drops(numbers, np.concatenate([each[1] for each in found]), held_out)


def _write_index(held_out: list[Corpus], context: Context) -> Path:
    """A folder with the sorted n-grams, the document that holds each, and each document's number of them."""
    parts = [(corpus.folder, part) for corpus in held_out for part in corpus.manifest.parts]
    starts, n = offsets([part.n_docs for _, part in parts]), context.settings.ngram
    pieces = list(context.pool.map(functools.partial(_ngrams_of_part, n), parts))
    keys = np.concatenate([hashes for hashes, _ in pieces])
    holders = np.concatenate([start + docs for start, (_, docs) in zip(starts, pieces, strict=False)])
    del pieces
    is_original = np.ones(starts[-1], np.bool_)
    is_original[repeats_across(held_out)[0]] = False  # Copies of one question must not make it boilerplate.
    order = keys.argsort(kind="stable")
    keys, holders = keys[order], holders[order]
    counts = is_original[holders]
    counts[1:] &= (keys[1:] != keys[:-1]) | (holders[1:] != holders[:-1])
    keys, holders = keys[counts], holders[counts]
    n_holders = np.diff(np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))) * bool(len(keys))
    is_telling = np.repeat(n_holders <= MAX_HOLDERS, n_holders)
    keys, holders = keys[is_telling], holders[is_telling]
    n_ngrams = np.bincount(holders, minlength=starts[-1])
    if n_blind := int((is_original & (n_ngrams == 0)).sum()):
        context.progress.notice(
            f"`decontaminate` cannot look for {n_blind:,} of {starts[-1]:,} held-out documents: they have fewer than "
            f"{n} words, or only boilerplate."
        )
    (folder := context.scratch / random_name()).mkdir()
    for name, array in zip(_ARRAYS, (*HashSet.of(keys), holders, n_ngrams), strict=True):
        np.save(folder / name, np.asarray(array))
    return folder


def _ngrams_of_part(n: int, task: tuple[Path, Part]) -> tuple[Hashes, Int64s]:
    hashes, docs = [], []
    for some in words_of_part(*task):
        is_whole, numbers = some.whole_ngrams(np.arange(len(some.hashes)), n)
        hashes.append(some.ngrams(n)[is_whole])
        docs.append(numbers[is_whole])
    return np.concatenate(hashes), np.concatenate(docs)


@functools.lru_cache(1)
def _open_index(folder: Path) -> tuple[HashSet, Int64s, Int64s]:
    keys, bits, holders, n_ngrams = (np.asarray(np.load(folder / f"{name}.npy", "r")) for name in _ARRAYS)
    return HashSet(keys, bits), holders, n_ngrams


def _search_part(index: Path, n: int, overlap: float, folder: Path, part: Part) -> bytes:
    """The numbers of the part's contaminated documents, and then for each the held-out one that it holds most of."""
    ngrams, holders, n_ngrams = _open_index(index)
    hits = []
    for some in words_of_part(folder, part):
        found, places = ngrams.find(some.ngrams(n))
        is_whole, docs = some.whole_ngrams(found, n)
        hits.append(distinct(docs[is_whole] * len(holders) + places[is_whole]))
    docs, places = np.divmod(distinct(np.concatenate(hits)), max(len(holders), 1))
    pairs = [np.empty(0, np.int64)]
    while len(places):  # The holders of one n-gram stand side by side.
        pairs.append(docs * len(n_ngrams) + holders[places])
        goes_on = (places + 1 < len(holders)) & (ngrams.keys.take(places + 1, mode="clip") == ngrams.keys[places])
        docs, places = docs[goes_on], places[goes_on] + 1
    ordered = np.sort(np.concatenate(pairs))
    firsts = np.flatnonzero(np.diff(ordered, prepend=-1))
    docs, matches = np.divmod(ordered[firsts], len(n_ngrams))
    shares = np.diff(firsts, append=len(ordered)) / n_ngrams[matches]
    order = np.lexsort((-shares, docs))
    order = order[shares[order] > overlap]
    best = order[np.diff(docs[order], prepend=-1) > 0]
    return np.stack([docs[best], matches[best]]).tobytes()
