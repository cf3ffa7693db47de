"""Turns text into ids. Whichever engine, batch or piece makes them, they are the reference's.

Where one fits the tokenizer, a faster lane does the work. `Encoder._new_lane` chooses it.
"""

import functools
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.tokenizers_library import IS_1X
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.lanes.gigatoken_lane import GigatokenLane, gigatoken_recipe
from tok_assets.tokenizer.lanes.lane import Lane
from tok_assets.tokenizer.lanes.splintr_lane import SplintrLane, splintr_recipe
from tok_assets.tokenizer.loss import LossCounter, may_drop_text
from tok_assets.tokenizer.model import Encoded, Facts
from tok_assets.tokenizer.pieces import Cutter, Read, letter_before
from tok_assets.tokenizer.reference import Reference
from tok_assets.tokenizer.spec import model_type, parse_outline

PIECE_BYTES = 1 << 20  # The reference is fastest on about this much text a call.
# For less text than this, starting a lane costs more than it gains. tokenizers 0.x is some fifty times as slow as 1.x.
FAST_LANE_BYTES = 8 << 20 if IS_1X else 1 << 18


class Encoder:
    """Threads may share an encoder. Its engines are loaded when they are first needed."""

    def __init__(
        self, json: bytes, facts: Facts, *, reference_only: bool = False, parses_special: bool = False
    ) -> None:
        self.json = json
        self.facts = facts
        self._reference_only = reference_only
        self._parses_special = parses_special
        self._expected_bytes = 0
        self._reference: Reference | None = None
        self._lock = threading.RLock()

    def expect(self, n_bytes: int) -> None:
        """Announce how much text is coming. That amount, or the text so far, decides whether a lane is used."""
        self._expected_bytes = max(self._expected_bytes, n_bytes)

    @property
    def reference(self) -> Reference:
        with self._lock:
            if self._reference is None:
                self._reference = Reference(self.json, self.facts, parses_special=self._parses_special)
            return self._reference

    @property
    def lane(self) -> Lane | None:
        """The lane that is in use, if any."""
        with self._lock:
            return self._new_lane if self._expected_bytes >= FAST_LANE_BYTES and not self._reference_only else None

    def encode_batch(self, texts: Texts) -> Encoded:
        self._expected_bytes += len(texts.data)
        if not (lane := self.lane):
            return self._framed(self._by_reference(texts.each()))
        encoded, doubtful = lane.encode_batch(texts)
        encoded = self._with_start_tokens(encoded)
        return self._corrected(encoded, texts, doubtful) if len(doubtful) else encoded

    @property
    def may_drop_text(self) -> bool:
        return self._loss_counter is not None

    def count_lost(self, texts: Texts) -> int:
        """Return how many bytes of these texts the tokenizer drops."""
        counter = self._loss_counter
        return counter.count(texts.each()) if counter and counter.may_lose(texts.data) else 0

    def encode_in_pieces(self, text: bytes) -> Iterator[Ids]:
        self.expect(len(text))
        return self.encode_stretch(lambda start, stop: text[start:stop], len(text), 0, len(text))

    def encode_stretch(self, read: Read, n_bytes: int, near_start: int, near_stop: int) -> Iterator[Ids]:
        """Yield a document's ids from its first safe cut after byte `near_start` to that after byte `near_stop`."""
        cutter = Cutter(read, n_bytes, self._is_safe, lambda: self._is_unigram)
        start, stop = cutter.border(near_start), cutter.border(near_stop)
        while start < stop:
            end = cutter.next_cut(start + PIECE_BYTES, stop)
            # With the letter before the cut in front, the piece is not taken for the start of a text.
            letter = letter_before(read, start).encode()
            yield self._encode(read(start - len(letter), end))[len(self._encode(letter)) if letter else 0 :]
            start = end

    def _encode(self, text: bytes) -> Ids:
        if lane := self.lane:
            encoded, doubtful = lane.encode_batch(Texts.of([text]))
            if not len(doubtful):
                return encoded.tokens[1 + int(self._spells_start(encoded)[0]) :]
        return self.reference.encode([text.decode()])[0]

    def _is_safe(self, before: str, after: str) -> bool:
        """Test a cut, to catch a tokenizer that merges across it."""
        texts = (before + after, before, before[-1] + after, before[-1])
        whole, left, right, letter = (self._encode(text.encode()).tolist() for text in texts)
        return right[: len(letter)] == letter and whole == left + right[len(letter) :]

    def _by_reference(self, texts: Iterable[bytes]) -> Iterator[Ids]:
        batch: list[str] = []
        n_bytes = 0
        for text in texts:
            n_bytes += len(text)
            if n_bytes > PIECE_BYTES:
                yield from self.reference.encode(batch)
                batch, n_bytes = [], len(text)
            if len(text) > PIECE_BYTES:
                yield np.concatenate(list(self.encode_in_pieces(text)))
            else:
                batch.append(text.decode())
        yield from self.reference.encode(batch)

    def _framed(self, documents: Iterable[Ids]) -> Encoded:
        """Join the documents' ids, each after the separator and the start token."""
        opening = np.array(self.facts.opening)
        arrays = [array for ids in documents for array in (opening, ids)]
        lengths = np.fromiter(map(len, arrays[1::2]), np.int64) + len(opening)
        return Encoded(np.concatenate(arrays, dtype=np.uint32, casting="unsafe"), np.cumsum(lengths) - lengths)

    def _spells_start(self, encoded: Encoded) -> np.ndarray:
        """For each document from a lane, whether its text begins with the start token."""
        return (encoded.tokens.take(encoded.docs + 1, mode="clip") == self.facts.bos) & self._parses_special

    def _with_start_tokens(self, encoded: Encoded) -> Encoded:
        if self.facts.bos < 0:
            return encoded
        (tokens, docs), lacks = encoded, ~self._spells_start(encoded)
        return Encoded(np.insert(tokens, docs[lacks] + 1, self.facts.bos), docs + np.cumsum(lacks) - lacks)

    def _corrected(self, encoded: Encoded, texts: Texts, numbers: Int64s) -> Encoded:
        """Replace the ids of the texts with these numbers by the reference's."""
        wanted, bounds = set(numbers.tolist()), np.append(encoded.docs, len(encoded.tokens))
        right = self._by_reference(text for number, text in enumerate(texts.each()) if number in wanted)
        arrays, lengths, done = [], np.diff(bounds), 0
        for number, ids in zip(numbers.tolist(), right, strict=True):
            arrays += [encoded.tokens[done : bounds[number] + len(self.facts.opening)], ids]
            lengths[number], done = len(self.facts.opening) + len(ids), bounds[number + 1]
        tokens = np.concatenate([*arrays, encoded.tokens[done:]], dtype=encoded.tokens.dtype, casting="unsafe")
        return Encoded(tokens, np.cumsum(lengths) - lengths)

    @functools.cached_property
    def _new_lane(self) -> Lane | None:
        spec = parse_outline(self.json)
        lane: type[GigatokenLane | SplintrLane]
        if model_type(spec) == "BPE":
            lane, recipe = GigatokenLane, gigatoken_recipe(spec, self.facts, parses_special=self._parses_special)
        else:
            lane, recipe = SplintrLane, None if self._parses_special else splintr_recipe(spec, self.facts)
        del spec  # For XLM-R it takes 100 MB, and loading the engine is the peak.
        try:
            return lane(recipe, self.facts) if recipe else None
        except (RuntimeError, ValueError):  # Then the reference loads it, or says what is wrong with it.
            return None

    @functools.cached_property
    def _is_unigram(self) -> bool:
        return model_type(parse_outline(self.json)) == "Unigram"

    @functools.cached_property
    def _loss_counter(self) -> LossCounter | None:
        if self.facts.unknown >= 0 or isinstance(self.lane, GigatokenLane):
            return None
        spec = parse_outline(self.json)
        return LossCounter(spec, parses_special=self._parses_special) if may_drop_text(spec) else None
