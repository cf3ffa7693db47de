"""Exact copies, found by the two hashes that the corpus stores for each document. No text is read."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tok_assets.corpus.model import Corpus
from tok_assets.curate.hash_set import HashSet
from tok_assets.curate.rule import Context, Drops, by_corpus
from tok_assets.hdf5.layout import Hashes, Int64s

LEAST_COPY_BYTES = 200  # A shorter text, such as a heading, is in both sets by chance.

_SAMPLE_DOCS = 1 << 17


def repeats(corpus: Corpus, context: Context) -> Drops:
    return duplicates([corpus], context)[0]


def duplicates(corpora: list[Corpus], context: Context) -> list[Drops]:
    return by_corpus(corpora, *repeats_across(corpora))


def repeats_across(corpora: list[Corpus]) -> tuple[Int64s, Int64s]:
    """The numbers of all but the first of equal documents, and for each that first one."""
    first = _hashes(corpora)[0]
    first.sort()
    repeated = HashSet.of(distinct(first[1:][first[1:] == first[:-1]]))
    # Only documents whose first hash is repeated need the stable sort, which takes ten times as long.
    numbers, first, second = _among(corpora, repeated)
    order = np.lexsort((second, first))
    numbers, first, second = numbers[order], first[order], second[order]
    is_copy = np.zeros(len(numbers), np.bool_)
    is_copy[1:] = (first[1:] == first[:-1]) & (second[1:] == second[:-1])
    del order, first, second
    copies, originals = numbers[is_copy], numbers[~is_copy][np.cumsum(~is_copy)[is_copy] - 1]
    order = copies.argsort()
    return copies[order], originals[order]


def held_out_copies(corpus: Corpus, context: Context) -> Drops:
    def sort_held_out() -> tuple[HashSet, Int64s, npt.NDArray[np.uint32]]:
        first, second = _hashes(context.held_out)
        order = first.argsort(kind="stable")
        return HashSet.of(first[order]), order, second[order]

    held_out, originals, second = context.once("held-out hashes", sort_held_out)
    numbers, matches, n_short = [], [], 0
    for start, index in zip(corpus.starts, corpus.indexes(), strict=False):
        found, places = held_out.find(index["hash"])
        is_copy = index["second_hash"][found] == second[places]
        goes = is_copy & (index["size"][found] >= LEAST_COPY_BYTES)
        numbers.append(start + found[goes])
        matches.append(originals[places[goes]])
        n_short += int(is_copy.sum() - goes.sum())
    return Drops(np.concatenate(numbers), np.concatenate(matches), context.held_out, n_short)


def repeated_share(corpus: Corpus) -> float:
    """The share of documents that repeat an earlier one. A large corpus is sampled by hash, so copies stay together."""
    limit = np.uint64(((1 << 64) - 1) // (corpus.n_docs // _SAMPLE_DOCS + 1))
    sample, n_sampled = [np.empty(0, np.uint64)], 0
    for index in corpus.indexes():
        hashes = index["hash"][index["hash"] <= limit]
        n_sampled += len(hashes)
        sample.append(distinct(hashes))
    return 1 - len(distinct(np.concatenate(sample))) / n_sampled if n_sampled else 0.0


def distinct(hashes: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The distinct values, sorted. `np.unique` takes several times as long, and imports numpy.ma."""
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _hashes(corpora: list[Corpus]) -> tuple[Hashes, npt.NDArray[np.uint32]]:
    n_docs, start = sum(corpus.n_docs for corpus in corpora), 0
    first, second = np.empty(n_docs, np.uint64), np.empty(n_docs, np.uint32)
    for index in (index for corpus in corpora for index in corpus.indexes()):
        first[start : start + len(index)], second[start : start + len(index)] = index["hash"], index["second_hash"]
        start += len(index)
    return first, second


def _among(corpora: list[Corpus], wanted: HashSet) -> tuple[Int64s, Hashes, npt.NDArray[np.uint32]]:
    """The numbers and both hashes of the documents whose first hash is wanted."""
    pieces, start = [(np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint32))], 0
    for corpus in corpora if len(wanted.keys) else ():
        for index in corpus.indexes():
            found = wanted.find(index["hash"])[0]
            pieces.append((start + found, index["hash"][found], index["second_hash"][found]))
            start += len(index)
    numbers, first, second = map(np.concatenate, zip(*pieces, strict=True))
    return numbers, first, second
