"""A worker keeps its last encoder, and with it the cache of words, from one task to the next."""

import threading
from typing import NamedTuple

from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.model import Facts

_kept: dict[tuple[str, bool], Encoder] = {}
_lock = threading.RLock()


class Engine(NamedTuple):
    """Names an encoder in a task, without the tokenizer's JSON."""

    encoding: str
    facts: Facts
    expected_bytes: int = 0  # Of the whole run, for the choice of library.
    reference_only: bool = False
    parses_special: bool = False

    def kept_encoder(self) -> Encoder | None:
        with _lock:
            if encoder := _kept.get((self.encoding, self.reference_only)):
                encoder.expect(self.expected_bytes)
            return encoder

    def new_encoder(self, json: bytes) -> Encoder:
        """Or the one that another task has just made."""
        with _lock:
            if not (encoder := self.kept_encoder()):
                _kept.clear()
                encoder = Encoder(
                    json, self.facts, reference_only=self.reference_only, parses_special=self.parses_special
                )
                encoder.expect(self.expected_bytes)
                _kept[self.encoding, self.reference_only] = encoder
            return encoder

    def prepare(self, json: bytes) -> None:
        self.new_encoder(json).encode_batch(Texts.of([b"a"]))
