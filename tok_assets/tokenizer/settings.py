"""The tables `[tokenizer]` and `[tokenizer.train]`."""

import datetime
from dataclasses import dataclass
from typing import Any

from tok_assets.errors import UserError, require
from tok_assets.sources.settings import END_OF_TEXT

DEFAULT_TOKENIZER = "openai-community/gpt2"
MAX_VOCAB_SIZE = 1 << 24
# These keys concern only conversations, so the tokenizer stays as it is when they change.
CHAT_KEYS = ("chat_template", "chat_variables", "chat_date")


@dataclass(frozen=True)
class TrainSettings:
    vocab_size: int = 32_000
    min_frequency: int = 2
    corpora: tuple[str, ...] = ()
    sample_bytes: int = 300_000_000
    bos_token: str | None = None
    eos_token: str = END_OF_TEXT
    unk_token: str | None = None
    pad_token: str | None = None
    special_tokens: tuple[str, ...] = ()
    pad_vocab_to: int = 1
    sort_by_frequency: bool = False

    def __post_init__(self) -> None:
        n_fixed = 256 + len(self.specials)
        require(self.vocab_size >= n_fixed, f"vocab_size must be at least {n_fixed}: the bytes and special tokens")
        require(all(self.specials), "a special token cannot be empty")
        for key in ("min_frequency", "sample_bytes", "pad_vocab_to"):
            require(getattr(self, key) >= 1, f"{key} must be at least 1")
        largest = max(self.vocab_size, self.pad_vocab_to)
        require(largest <= MAX_VOCAB_SIZE, f"a vocabulary holds at most {MAX_VOCAB_SIZE:,} tokens")

    @property
    def specials(self) -> list[str]:
        named = (self.eos_token, self.bos_token, self.unk_token, self.pad_token, *self.special_tokens)
        return [token for token in dict.fromkeys(named) if token is not None]


@dataclass(frozen=True)
class TokenizerSettings:
    load: str | None = None
    train: TrainSettings | None = None
    revision: str | None = None
    separator: str | None = None
    bos: bool | str = True
    lowercase: bool | None = None
    add_prefix_space: bool | None = None
    add_prefix_new_line: bool = False
    lossy: bool = False  # It changes no id, so no fingerprint covers it.
    pattern: str | None = None
    add_special_tokens: tuple[str, ...] | dict[str, int] = ()
    chat_template: str | None = None
    chat_variables: dict[str, Any] | None = None
    chat_date: datetime.date = datetime.date(2027, 1, 1)

    def __post_init__(self) -> None:
        require(all(self.add_special_tokens), "a special token cannot be empty")
        if self.train and isinstance(self.add_special_tokens, dict):
            raise UserError("training numbers its own tokens; give add_special_tokens as a list.")
        require(self.pattern != "", "`pattern` is empty; give one or leave the key out")
        require(not (self.load and self.train), "both `load` and `train` are set; keep one of them")
        require(self.load != "", "`load` is empty; name a tokenizer or leave the key out")
