"""What an export can be asked for. The command's flags and the `[export]` keys are made from these fields."""

import functools
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

from tok_assets.errors import UserError, require, suggestion
from tok_assets.exports.formats import FORMATS
from tok_assets.training.settings import parse_token_count

EXPORT_VERSION = 2  # Raise it when the same arrays and options give other files.


def _option(default: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": help, **more})


_count_of_tokens = functools.partial(_option, parse=str)  # The command passes "10B" on as text.


@dataclass(frozen=True)
class ExportOptions:
    ids: Literal["plain", "adaptive"] = _option("plain", "The tokenizer's own ids, or their ranks by frequency.")
    validation: float = _option(
        0.0, "Share to split off from corpora without held-out data. 0: none (nanogpt, llmc: 0.01)."
    )
    validation_by: Literal["auto", "hash", "tail"] = _option(
        "auto", "How to split it off. auto: the tail for nanogpt and llmc, else by hash."
    )
    shuffle: Literal["auto", "yes", "no"] = _option(
        "auto", "Shuffle the documents. auto: for a mixture, and for llmc and datatrove."
    )
    seed: int = _option(0, "Seed of the shuffle and of the examples' lengths.")
    shard_tokens: int = _count_of_tokens(
        0, "Most tokens in a file. 0: no limit (llmc: 100 million). nanogpt has no shards."
    )
    max_tokens: int = _count_of_tokens(0, "Most training tokens, such as 10B, from all corpora in proportion. 0: all.")
    batch_tokens: int = _count_of_tokens(
        4096, "llmc: batch size × sequence length × processes, which each shard must exceed."
    )
    packing: Literal["none", "whole"] = _option(
        "none", "parquet: a document a row, or whole documents packed by best fit."
    )
    max_seq_len: int = _option(512, "npy, examples and packed parquet: most ids in a row.")
    marker: str = _option("<|endoftext|>", "text: what ends each document.")
    lossy_text: bool = _option(False, "text: accept what a tokenizer that changes text, such as BERT's, decodes.")
    tokenizer_name: str = _option("", "datatrove: the name in the metadata. Default: the hub name, or the folder.")

    def __post_init__(self) -> None:
        for option in fields(self):
            if option.name.endswith("_tokens"):
                object.__setattr__(self, option.name, parse_token_count(getattr(self, option.name), option.name))
            if get_origin(option.type) is Literal:
                choices = get_args(option.type)
                self._require(option.name, getattr(self, option.name) in choices, f"one of {', '.join(choices)}")
        self._require("validation", 0 <= self.validation < 1, "a share from 0 to below 1, such as 0.01")
        self._require("seed", 0 <= self.seed < 1 << 64, "a whole number from 0 to below 2**64")
        self._require("max_seq_len", self.max_seq_len >= 1, "at least 1")
        self._require("marker", self.marker.splitlines() == [self.marker], "one line of text")
        one_line = self.tokenizer_name.splitlines() in ([], [self.tokenizer_name])
        self._require("tokenizer_name", one_line and "|" not in self.tokenizer_name, "one line without a |")

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise UserError(f"The export option `{name}` is {getattr(self, name)!r}. Make it {expected}.")


@dataclass(frozen=True)
class ExportSettings(ExportOptions):
    """The table `[export]`. A count of tokens may be written there as "10B" or 1e6, and is then turned into an int."""

    shard_tokens: Any = ExportOptions.shard_tokens
    max_tokens: Any = ExportOptions.max_tokens
    batch_tokens: Any = ExportOptions.batch_tokens
    formats: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.formats:
            require(name in FORMATS, f"there is no export format `{name}`. {suggestion(name, FORMATS)}")
