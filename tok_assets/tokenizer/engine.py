"""Lets a task name an encoder, so that a worker loads it once and keeps it, with its cache of words."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.model import Facts

# This process's encoders. All are for one tokenizer, but some corpora may parse special tokens while others do not.
_kept: dict[tuple[str, bool], Encoder] = {}
_lock = threading.Lock()


class Engine(NamedTuple):
    """Names an encoder without the tokenizer's JSON, which can be 30 MB."""

    encoding: str  # A fingerprint of all that decides a document's ids.
    facts: Facts
    expected_bytes: int = 0  # The text of the whole run, which decides whether a lane is worth starting.
    reference_only: bool = False
    parses_special: bool = False

    def encoder(self, read_json: Callable[[], bytes]) -> Encoder:
        """Return this worker's encoder, and make it if no task has yet."""
        with _lock:
            if (key := (self.encoding, self.reference_only)) not in _kept:
                json = read_json()
                for other, encoder in list(_kept.items()):
                    if encoder.json != json or other[1] != self.reference_only:
                        del _kept[other]
                _kept[key] = Encoder(json, self.facts, reference_only=key[1], parses_special=self.parses_special)
            _kept[key].expect(self.expected_bytes)
            return _kept[key]
