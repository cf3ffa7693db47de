"""Text to ids. Whichever engine, batch or piece makes them, they are the reference's.

A new engine offers `encode_batch` and `encode` as `FastLane` does, and is chosen in `_fast_lane`.
"""

import functools
import threading
from collections.abc import Iterator

import numpy as np

from tok_assets.hdf5.layout import Ids
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer import fast_lane
from tok_assets.tokenizer.loss import LossCounter, may_drop_text
from tok_assets.tokenizer.model import Encoded, Facts
from tok_assets.tokenizer.pieces import Cutter, Read, letter_before
from tok_assets.tokenizer.reference import Reference
from tok_assets.tokenizer.spec import parse_spec

PIECE_BYTES = 1 << 20  # The reference is fastest on about this much text a call.
FAST_LANE_BYTES = 24 << 20  # Below this, loading gigatoken and filling its cache cost more than they gain.


class Encoder:
    def __init__(
        self, json: bytes, facts: Facts, *, reference_only: bool = False, parses_special: bool = False
    ) -> None:
        self.json = json
        self.facts = facts
        self._reference_only = reference_only
        self._parses_special = parses_special
        self._expected_bytes = 0
        self._reference: Reference | None = None
        self._lock = threading.Lock()  # Threads share an encoder, and the fast lane has state.

    def expect(self, n_bytes: int) -> None:
        """Announce how much text is coming. That, or the text so far, decides on the engine."""
        self._expected_bytes = max(self._expected_bytes, n_bytes)

    @property
    def reference(self) -> Reference:
        with self._lock:
            self._reference = self._reference or Reference(self.json, self.facts, parses_special=self._parses_special)
            return self._reference

    def encode_batch(self, texts: Texts) -> Encoded:
        with self._lock:
            self._expected_bytes += len(texts.data)
            if (lane := self._lane()) and (encoded := lane.encode_batch(texts)):
                return encoded
        documents = list(self._encode_each(texts))
        opening = np.array(self.facts.opening)
        lengths = np.fromiter(map(len, documents), np.int64, len(documents)) + len(opening)
        stretches = [opening] * (2 * len(documents))
        stretches[1::2] = documents
        return Encoded(np.concatenate(stretches, dtype=np.uint32, casting="unsafe"), np.cumsum(lengths) - lengths)

    @property
    def may_drop_text(self) -> bool:
        return self._loss_counter is not None

    def count_lost(self, texts: Texts) -> int:
        """Return how many bytes of these texts the tokenizer drops."""
        counter = self._loss_counter
        return counter.count(texts.each()) if counter and counter.may_lose(texts.data) else 0

    def encode_in_pieces(self, text: bytes) -> Iterator[Ids]:
        return self.encode_stretch(lambda start, stop: text[start:stop], len(text), 0, len(text))

    def encode_stretch(self, read: Read, n_bytes: int, near_start: int, near_stop: int) -> Iterator[Ids]:
        """The ids of a document from its first safe cut after `near_start` to that after `near_stop`."""
        cutter = Cutter(read, n_bytes, self._is_safe, lambda: self.reference.is_unigram)
        start, stop = cutter.border(near_start), cutter.border(near_stop)
        while start < stop:
            end = cutter.next_cut(start + PIECE_BYTES, stop)
            # With the letter before the cut in front, the piece is not taken for the start of a text.
            letter = letter_before(read, start).encode()
            yield self._encode(read(start - len(letter), end))[len(self._encode(letter)) if letter else 0 :]
            start = end

    def _encode_each(self, texts: Texts) -> Iterator[Ids]:
        batch: list[str] = []
        n_bytes = 0
        for text in texts.each():
            n_bytes += len(text)
            if n_bytes > PIECE_BYTES:
                yield from self.reference.encode(batch)
                batch, n_bytes = [], len(text)
            if len(text) > PIECE_BYTES:
                yield np.concatenate(list(self.encode_in_pieces(text)))
            else:
                batch.append(text.decode())
        yield from self.reference.encode(batch)

    def _encode(self, text: bytes) -> Ids:
        with self._lock:
            if (lane := self._lane()) and (ids := lane.encode(text)) is not None:
                return ids
        return self.reference.encode([text.decode()])[0]

    def _is_safe(self, before: str, after: str) -> bool:
        """Catches a tokenizer that merges across the cut."""
        texts = (before + after, before, before[-1] + after, before[-1])
        whole, left, right, letter = (self._encode(text.encode()).tolist() for text in texts)
        return right[: len(letter)] == letter and whole == left + right[len(letter) :]

    def _lane(self) -> fast_lane.FastLane | None:
        return self._fast_lane if self._expected_bytes >= FAST_LANE_BYTES and not self._reference_only else None

    @functools.cached_property
    def _fast_lane(self) -> fast_lane.FastLane | None:
        spec = parse_spec(self.json)
        return fast_lane.FastLane(spec, self.facts) if fast_lane.is_allowed(spec) and not self._parses_special else None

    @functools.cached_property
    def _loss_counter(self) -> LossCounter | None:
        if self.facts.unknown >= 0:
            return None
        spec = parse_spec(self.json)
        return LossCounter(spec, parses_special=self._parses_special) if may_drop_text(spec) else None
