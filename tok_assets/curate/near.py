"""Near-duplicates, by MinHash over word 5-grams.

Two documents are candidates if one band of their signatures is equal. The later one is dropped only if their whole
signatures then agree in at least the share `similarity`. A part's cache holds a key for each band and document, band
by band, and then one byte of each value of each signature.
"""

import functools
import itertools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tok_assets.corpus.model import Corpus, Part
from tok_assets.curate import words
from tok_assets.curate.cache import CHECKSUM_BYTES, cached_by_part
from tok_assets.curate.hash_set import HashSet
from tok_assets.curate.rule import Context, Drops, by_corpus
from tok_assets.curate.words import Words, words_of_part
from tok_assets.errors import require
from tok_assets.hdf5.layout import Hashes, Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.fingerprints import fingerprint

NGRAM = 5
N_VALUES = 128
DOCS_AT_ONCE = 50  # For many more, rensa starts threads of its own, though each core has a worker already.
PAIRS_AT_ONCE = 1 << 16
BANDS_AT_ONCE = 4  # Each holds a key for every document, so memory would otherwise grow with the workers.

Pairs = npt.NDArray[np.uint64]  # Each holds two numbers of 32 bits, so that pairs can be sorted in place.

_LOW = (1 << 32) - 1
_ROW = struct.Struct(f"={N_VALUES}I")
_WEIGHTS = np.array([pow(0x9E3779B97F4A7C15, power + 1, 1 << 64) for power in range(8)], np.uint64)


class Signatures(NamedTuple):
    paths: list[Path]
    starts: Int64s  # The number of each part's first document.
    n_bands: int

    def keys(self, band: int) -> Hashes:
        keys = np.empty(self.starts[-1], np.uint64)
        for path, start, stop in zip(self.paths, self.starts.tolist(), self.starts[1:].tolist(), strict=False):
            with open(path, "rb", buffering=0) as file:
                file.seek(CHECKSUM_BYTES + 8 * band * (stop - start))
                file.readinto(keys[start:stop].data)
        return keys

    def of(self, numbers: Int64s) -> npt.NDArray[np.uint8]:
        signatures, order = np.empty((len(numbers), N_VALUES), np.uint8), numbers.argsort()
        cuts = numbers[order].searchsorted(self.starts)
        for at in np.flatnonzero(np.diff(cuts)):
            n_docs, wanted = int(self.starts[at + 1] - self.starts[at]), order[cuts[at] : cuts[at + 1]]
            rows = numbers[wanted] - self.starts[at]
            offset = CHECKSUM_BYTES + 8 * self.n_bands * n_docs + N_VALUES * rows[0]
            stored = np.fromfile(self.paths[at], np.uint8, N_VALUES * (rows[-1] - rows[0] + 1), offset=offset)
            signatures[wanted] = stored.reshape(-1, N_VALUES)[rows - rows[0]]
        return signatures


def near_duplicates(corpora: list[Corpus], context: Context) -> list[Drops]:
    similarity = context.settings.similarity
    n_bands = 16 if similarity >= 0.75 else 32  # Shorter bands let less similar pairs become candidates.
    key, sign = fingerprint(words.VERSION, n_bands), functools.partial(_sign_part, n_bands)
    paths = cached_by_part(corpora, context, "Signing", key, sign)
    starts = offsets([part.n_docs for corpus in corpora for part in corpus.manifest.parts])
    require(starts[-1] <= _LOW, f'duplicates = "near" takes at most {_LOW:,} documents; use "exact"')
    signatures, matches = Signatures(paths, starts, n_bands), np.full(starts[-1], starts[-1])
    for first in range(0, n_bands, BANDS_AT_ONCE):
        compare = functools.partial(_similar_in_band, signatures, similarity, np.packbits(matches < starts[-1]))
        for pairs in context.pool.map(compare, range(first, first + BANDS_AT_ONCE)):
            for at in range(0, len(pairs), PAIRS_AT_ONCE):
                np.minimum.at(matches, *_halves(pairs[at : at + PAIRS_AT_ONCE]))
    numbers = np.flatnonzero(matches < starts[-1])
    return by_corpus(corpora, numbers, matches[numbers])


def _similar_in_band(signatures: Signatures, similarity: float, matched: npt.NDArray[np.uint8], band: int) -> Pairs:
    """Compare each document with the first that has its key, and failing that with the one before it.

    Two comparisons for each document keep the time linear, however many documents share a key. `matched` has a bit
    for each document that an earlier band has settled. The result pairs later documents with earlier, similar ones.
    """
    members, is_matched = _sharing_keys(signatures, band), np.unpackbits(matched).view(np.bool_)

    def unsettled(at: int, some: Pairs) -> Pairs:
        groups, numbers = _halves(some)
        places = np.flatnonzero((groups == _halves(members[at : at + len(some)])[0]) & ~is_matched[numbers])
        return _pairs(numbers[places], at + 1 + places)

    def similar(_: int, some: Pairs) -> Pairs:
        later, places = _halves(some)
        firsts = members.searchsorted(members[places] >> 32 << 32)
        earlier = _halves(members[firsts])[1]
        is_similar = _agree(signatures, later, earlier, similarity)
        again = np.flatnonzero(~is_similar & (places - 1 > firsts))
        earlier[again] = _halves(members[places[again] - 1])[1]
        is_similar[again] = _agree(signatures, later[again], earlier[again], similarity)
        return _pairs(later[is_similar], earlier[is_similar])

    candidates = _rewritten(members[1:].copy(), unsettled)
    candidates.sort()  # In the documents' order, the signatures of one step stand in few files.
    return _rewritten(candidates, similar)


def _sharing_keys(signatures: Signatures, band: int) -> Pairs:
    """The documents whose key another has too, sorted. Each is a pair of a number for that key and its own number."""
    ordered = signatures.keys(band)
    ordered.sort()
    is_repeat = (ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)
    is_repeat[1:] &= ~is_repeat[:-1]
    if not is_repeat.any():
        return np.empty(0, np.uint64)
    repeated = HashSet.of(ordered[1:][is_repeat])
    del ordered, is_repeat

    def sharing(at: int, keys: Hashes) -> Pairs:
        found, groups = repeated.find(keys)
        return _pairs(groups, at + found)

    members = _rewritten(signatures.keys(band), sharing)
    members.sort()
    return members


def _rewritten(values: Pairs, change: Callable[[int, Pairs], Pairs]) -> Pairs:
    """Overwrite the array, a stretch at a time, with the fewer values that `change` makes of each, to save memory."""
    n_done = 0
    for at in range(0, len(values), PAIRS_AT_ONCE):
        changed = change(at, values[at : at + PAIRS_AT_ONCE])
        values[n_done : n_done + len(changed)] = changed
        n_done += len(changed)
    return values[:n_done]


def _pairs(first: Int64s, second: Int64s) -> Pairs:
    return first.view(np.uint64) << 32 | second.view(np.uint64)


def _halves(pairs: Pairs) -> tuple[Int64s, Int64s]:
    return (pairs >> 32).view(np.int64), (pairs & _LOW).view(np.int64)


def _agree(signatures: Signatures, later: Int64s, earlier: Int64s, similarity: float) -> npt.NDArray[np.bool_]:
    differences = signatures.of(later)
    differences ^= signatures.of(earlier)
    equal = np.logical_not(differences, out=differences.view(np.bool_))
    return np.bitwise_count(equal.view(np.uint64)).sum(axis=1) >= similarity * N_VALUES


def _sign_part(n_bands: int, folder: Path, part: Part) -> bytes:
    values = np.full((part.n_docs, N_VALUES), 0xFFFFFFFF, np.uint32)
    has_words = np.zeros(part.n_docs, np.bool_)
    for some in words_of_part(folder, part):
        rows = slice(some.first_doc, some.first_doc + len(some.starts) - 1)
        np.minimum(values[rows], _min_hashes(some), out=values[rows])
        has_words[rows] |= np.diff(some.starts) > 0
    keys = values.reshape(part.n_docs, n_bands, -1) @ _WEIGHTS[: N_VALUES // n_bands]
    keys[~has_words] = 0  # A document without words is like no other.
    values *= np.uint32(0x9E3779B1)
    return keys.T.tobytes() + (values >> 24).astype(np.uint8).tobytes()


def _min_hashes(some: Words) -> npt.NDArray[np.uint32]:
    from rensa import RMinHash

    hashes, n_words = some.ngrams(NGRAM), np.diff(some.starts)
    starts, n_words = some.starts[:-1][n_words > 0], n_words[n_words > 0]
    for n in set(n_words[n_words < NGRAM].tolist()):  # A shorter document is one n-gram.
        hashes[starts[n_words == n]] = some.ngrams(n)[starts[n_words == n]]
    for back in range(1, NGRAM):  # Repeating a document's first n-gram blanks out those that pass its end.
        hashes[starts + np.maximum(n_words - back, 0)] = hashes[starts]
    rows: list[bytes] = []
    for first in range(0, len(some.starts) - 1, DOCS_AT_ONCE):
        borders = some.starts[first : first + DOCS_AT_ONCE + 1].astype(np.uint64)
        own = hashes[borders[0] : borders[-1]]
        matrix = RMinHash.digest_matrix_from_flat_token_hashes(own, borders - borders[0], N_VALUES, 0)
        rows += itertools.starmap(_ROW.pack, matrix.to_rows())  # `np.array` takes twice as long.
    return np.frombuffer(b"".join(rows), np.uint32).reshape(-1, N_VALUES)
