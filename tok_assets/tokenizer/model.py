"""A tokenizer as the rest of the project knows it: version-1.0 JSON, and the ids that frame a document."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tok_assets.hdf5.layout import Ids, Int64s, id_dtype
from tok_assets.runtime.files import write_bytes
from tok_assets.runtime.fingerprints import fingerprint

if TYPE_CHECKING:
    from tok_assets.runtime.tokenizers_library import Compiled
    from tok_assets.tokenizer.encoder import Encoder

LARGE_JSON_BYTES = 4 << 20  # Compiled, such a tokenizer takes hundreds of megabytes.
VERY_LARGE_VOCAB_SIZE = 180_000  # Above this, as for gpt-oss and Gemma, a build gives up some speed to stay under 1 GB.
NOTE_KEY = "tok_assets"  # In the JSON's model, a note of the separator and the start token: see framing.py.


class Encoded(NamedTuple):
    """Ids as `SEP [BOS] doc SEP [BOS] doc ...`, and the position of each separator."""

    tokens: Ids
    docs: Int64s


@dataclass(frozen=True)
class Facts:
    """What the stages need to know of a tokenizer. It is stored, so that they need not parse the JSON."""

    name: str
    vocab_size: int  # The highest id + 1.
    vocabulary: str  # A fingerprint of what the ids mean.
    separator: int
    separator_token: str
    bos: int  # -1 if none is written.
    unknown: int  # -1 if there is none.
    # A large Unigram model takes 300 MB in each process, and is so slow that threads, which share it, do as well.
    needs_threads: bool = False
    declared_end: str | None = None  # The `eos_token` of its own config, which may differ from the separator.
    config: str = ""  # Our tokenizer_config.json for it. Records of release 0.1.0 have none.
    declared_start: str | None = None  # The `bos_token` of its own config, which a chat template may write.

    @property
    def opening(self) -> list[int]:
        """The ids before each document."""
        return [self.separator] if self.bos < 0 else [self.separator, self.bos]

    def describe(self) -> str:
        start = f", start token id {self.bos}" if self.bos >= 0 else ""
        separator = f"{self.separator_token} (id {self.separator})"
        return f"Tokenizer: {self.name}, {self.vocab_size:,} ids. Separator: {separator}{start}."


@dataclass(frozen=True, repr=False)
class Tokenizer:
    """Get one from `tok_assets.load_tokenizer` or `tok_assets.train_tokenizer`."""

    json: bytes
    facts: Facts
    lossy: bool = field(default=False, compare=False)  # Whether `tok_assets.pack` lets it drop text.

    def __repr__(self) -> str:
        return f"<Tokenizer {self.facts.name}: {self.vocab_size:,} ids, separator {self.facts.separator_token!r}>"

    def __reduce__(self) -> tuple[type, tuple[bytes, Facts, bool]]:
        return type(self), (self.json, self.facts, self.lossy)  # Without the engines, which are built again on use.

    @property
    def vocab_size(self) -> int:
        return self.facts.vocab_size

    @property
    def separator(self) -> int:
        return self.facts.separator

    @functools.cached_property
    def fingerprint(self) -> str:
        """This covers all that decides a document's ids."""
        return fingerprint(self._without_note(self.json), self.facts.separator, self.facts.bos)

    @property
    def config(self) -> bytes:
        """The tokenizer_config.json that makes `AutoTokenizer` right for a folder that holds `json`."""
        from tok_assets.tokenizer.auto_tokenizer import tokenizer_files
        from tok_assets.tokenizer.files import CONFIG

        return self.facts.config.encode() or tokenizer_files(self.json, self.separator, self.facts.bos)[CONFIG]

    def matches(self, json: bytes) -> bool:
        """Whether `json`, as a tokens file carries it, is this tokenizer's."""
        return self._without_note(json) == self._without_note(self.json)

    @functools.cached_property
    def encoder(self) -> "Encoder":
        from tok_assets.tokenizer.encoder import Encoder

        return Encoder(self.json, self.facts)

    def encode(self, text: str, *, start: bool = False, end: bool = False) -> Ids:
        """The ids of `text`; a special token's spelling stays text.

        `start` puts the start token first (the separator, if there is none), and `end` the separator last.
        """
        before, after = np.array(self.facts.opening[-1:] * start), np.array([self.separator] * end)
        ids = [before, *self.encoder.encode_in_pieces(text.encode()), after]
        return np.concatenate(ids, dtype=id_dtype(self.vocab_size), casting="unsafe")

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, special tokens included."""
        known = [int(token_id) for token_id in ids]
        if known and not 0 <= min(known) <= max(known) < self.vocab_size:
            raise ValueError(f"ids run from 0 to {self.vocab_size - 1}, not from {min(known)} to {max(known)}")
        return self._compiled.decode(known)

    def token_to_id(self, token: str) -> int | None:
        return self._compiled.token_to_id(token)

    def id_to_token(self, token_id: int) -> str | None:
        return self._compiled.id_to_token(token_id) if 0 <= token_id < self.vocab_size else None

    def save(self, path: str | Path) -> None:
        """Write a tokenizer.json, which transformers and every version of tokenizers open."""
        write_bytes(Path(path), self.json)

    def _without_note(self, json: bytes) -> bytes:
        """The note only repeats two facts, and files of release 0.1.0 lack it."""
        return json.replace(f'"{NOTE_KEY}":{{"separator":{self.separator},"bos":{self.facts.bos}}},'.encode(), b"", 1)

    @functools.cached_property
    def _compiled(self) -> "Compiled":
        from tok_assets.tokenizer.spec import compile_spec, parse_outline

        # For decoding and look-ups, in which the library would spell added tokens as the normalizer leaves them.
        return compile_spec(parse_outline(self.json) | {"normalizer": None})
