"""Lets a task name an encoder, so that a worker loads it once and keeps it, with its cache of words."""

import threading
from typing import NamedTuple

from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.model import Facts

# This process's encoders. All are for one tokenizer, but some corpora may parse special tokens while others do not.
_kept: dict[tuple[str, bool], Encoder] = {}
_lock = threading.RLock()


class Engine(NamedTuple):
    """Names an encoder without the tokenizer's JSON, which can be 30 MB."""

    encoding: str  # A fingerprint of all that decides a document's ids.
    facts: Facts
    expected_bytes: int = 0  # The text of the whole run, which decides whether a lane is worth starting.
    reference_only: bool = False
    parses_special: bool = False

    def kept_encoder(self) -> Encoder | None:
        """Return this worker's encoder, or None if no task has made it yet."""
        with _lock:
            if encoder := _kept.get((self.encoding, self.reference_only)):
                encoder.expect(self.expected_bytes)
            return encoder

    def new_encoder(self, json: bytes) -> Encoder:
        """Make this worker's encoder, unless another task has just made it."""
        with _lock:
            if not (encoder := self.kept_encoder()):
                for key, other in list(_kept.items()):
                    if other.json != json or key[1] != self.reference_only:
                        del _kept[key]
                encoder = Encoder(
                    json, self.facts, reference_only=self.reference_only, parses_special=self.parses_special
                )
                encoder.expect(self.expected_bytes)
                _kept[self.encoding, self.reference_only] = encoder
            return encoder
