"""Hashes of words and of n-grams, made without a Python object for each.

A word is a run of letters and digits in lower case, or one character of a script that is written without spaces.
"""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tok_assets.corpus import segments
from tok_assets.corpus.model import Part
from tok_assets.hdf5.layout import Hashes, Int64s
from tok_assets.ranges import offsets
from tok_assets.sources import conversations
from tok_assets.sources.documents import BORDER, Texts

VERSION = (1, unicodedata.unidata_version)  # Raise the number when a text would get other hashes.
SLICE_BYTES = 1 << 18  # The arrays for this much text stay in the processor's cache.
OVERLAP_BYTES = 1 << 12  # The stretches of a long document share this much, so that no n-gram is lost between them.

_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_ASCII = bytes(byte if byte > 127 else ord(chr(byte).lower()) * chr(byte).isalnum() for byte in range(256))
_LENGTHS = np.repeat(np.array([0, 2, 3, 4]), [0xC0, 0x20, 0x10, 0x10])  # A character's bytes, by its first.
_MASKS = np.array([(1 << 8 * n_bytes) - 1 for n_bytes in range(9)], np.uint64)
_ODD, _OTHER_ODD = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F
_KNOWN, _ALONE = 1 << 32, 1 << 33
_folded = np.zeros(0x110000, np.int64)  # By code point: its folded UTF-8 and the two flags. It fills as text is seen.


class Words(NamedTuple):
    """The words of consecutive documents. A long document comes as several of these, all with its number."""

    hashes: Hashes
    starts: Int64s  # Where each document's words start, and where the last one's end.
    first_doc: int  # The first document's number in the part.

    def ngrams(self, n: int) -> Hashes:
        """For each word, a hash of the n words from it on. Those that pass their document's end mean nothing."""
        run = np.concatenate([self.hashes, np.zeros(n, np.uint64)])
        hashes, length = run, 1
        for bit in bin(n)[3:]:  # Doubling the length takes fewer passes than adding one word at a time.
            hashes, length = _joined(hashes, hashes[length:], length), 2 * length
            if bit == "1":
                hashes, length = _joined(hashes, run[length:], 1), length + 1
        return hashes[: len(self.hashes)]

    def whole_ngrams(self, places: Int64s, n: int) -> tuple[npt.NDArray[np.bool_], Int64s]:
        """For the n-grams at these places: whether each lies inside one document, and that document's number."""
        docs = self.starts.searchsorted(places, side="right") - 1
        return places + n <= self.starts[docs + 1], docs + self.first_doc


def words_of_part(folder: Path, part: Part) -> Iterator[Words]:
    if part.is_long_document:
        segments.check_text(folder, span := part.spans[0])
        for start in range(0, part.n_bytes, SLICE_BYTES):
            stretch = segments.read_range(folder, span, start, min(start + SLICE_BYTES + OVERLAP_BYTES, part.n_bytes))
            yield from words_of_texts(Texts.of([stretch.decode(errors="ignore").encode()]))
    else:
        yield from words_of_texts(readable(part.read(folder)[0]))


def readable(texts: Texts) -> Texts:
    """The texts, with each conversation replaced by what its messages say."""
    first_bytes = np.frombuffer(texts.data, np.uint8).take(np.cumsum(texts.sizes + len(BORDER)) - texts.sizes)
    if conversations.MARK[0] not in first_bytes:
        return texts
    return Texts.of([conversations.words_of(text) for text in texts.each()])


def words_of_texts(texts: Texts) -> Iterator[Words]:
    borders, first = offsets(texts.sizes + len(BORDER)), 0
    while first < len(texts.sizes):
        stop = min(int(borders.searchsorted(borders[first] + SLICE_BYTES)), len(texts.sizes))
        inside = borders[first : stop + 1] - borders[first]
        hashes, places = _hash_words(texts.data[borders[first] : borders[stop]], inside[:-1])
        yield Words(hashes, places.searchsorted(inside), first)
        first = stop


def _joined(left: Hashes, right: Hashes, n_right_words: int) -> Hashes:
    hashes = left[: len(right)] * np.uint64(pow(_OTHER_ODD, n_right_words, 1 << 64))
    hashes += right
    return hashes


def _hash_words(text: bytes, borders: Int64s) -> tuple[Hashes, Int64s]:
    """Each word's hash and first byte. The hash covers a word's length and its first and last eight bytes."""
    buffer = bytearray(text.translate(_ASCII))
    buffer += bytes(8)
    data = np.frombuffer(buffer, np.uint8)
    data[borders[:, None] + np.arange(len(BORDER))] = 0
    alone = _fold_beyond_ascii(data) if not buffer.isascii() else np.empty(0, np.int64)
    is_letter = data != 0
    is_edge = is_letter[1:] != is_letter[:-1]
    if len(alone):  # Between two letters, such a border both ends a word and starts one.
        is_start, is_stop = is_edge & is_letter[1:], is_edge & is_letter[:-1]
        between = alone[is_letter[alone] & is_letter[alone - 1]] - 1
        is_start[between] = is_stop[between] = True
        starts, stops = np.flatnonzero(is_start) + 1, np.flatnonzero(is_stop) + 1
    else:
        edges = np.flatnonzero(is_edge)
        starts, stops = edges[::2] + 1, edges[1::2] + 1
    eight_bytes, lengths = np.ndarray(len(data) - 7, "<u8", buffer, strides=(1,)), stops - starts
    hashes = eight_bytes[starts]
    hashes &= _MASKS.take(lengths, mode="clip")
    long = np.flatnonzero(lengths > 8)
    tails = eight_bytes[stops[long] - 8] * np.uint64(_OTHER_ODD)
    hashes[long] += (tails ^ tails >> np.uint64(29)) + lengths[long].view(np.uint64)
    hashes ^= hashes >> np.uint64(32)
    hashes *= np.uint64(_ODD)
    hashes ^= hashes >> np.uint64(29)
    return hashes, starts


def _fold_beyond_ascii(data: npt.NDArray[np.uint8]) -> Int64s:
    """Put letters in lower case and zeros over all else. Return both borders of each character that is a word."""
    places = np.flatnonzero(data >= 0xC0)
    lengths = _LENGTHS.take(data[places])
    stored = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[places].view(np.int32)
    bits = (stored & 0xFF) << 18 | (stored & 0x3F00) << 4 | (stored & 0x3F0000) >> 10 | (stored >> 24 & 0x3F)
    points = (bits & (1 << 25 - lengths) - 1) >> 24 - 6 * lengths
    folded = _folded.take(points)
    if not folded.all():
        for point in set(points[folded == 0].tolist()):
            _folded[point] = _fold(chr(point))
        folded = _folded.take(points)
    changed = np.flatnonzero((folded ^ stored) & _MASKS.view(np.int64).take(lengths) != 0)
    for at in range(4):
        changed = changed[lengths[changed] > at]
        data[places[changed] + at] = folded[changed] >> 8 * at & 0xFF
    alone = np.flatnonzero(folded >= _ALONE)
    return np.concatenate([places[alone], places[alone] + lengths[alone]])


def _fold(character: str) -> int:
    """A letter keeps its case if its lower case has another length in UTF-8, as `İ` has."""
    if unicodedata.category(character)[0] not in "LMN":
        return _KNOWN
    forms = (character.upper().lower(), character.lower(), character)  # The first also joins the two forms of sigma.
    lower = next(form for form in forms if len(form) == 1 and len(form.encode()) == len(character.encode()))
    is_alone = unicodedata.name(character, "").startswith(_UNSPACED)
    return int.from_bytes(lower.encode(), "little") | _KNOWN | _ALONE * is_alone
