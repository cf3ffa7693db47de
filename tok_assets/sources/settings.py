"""The tables `[read]` and `[corpus.NAME]`."""

import dataclasses
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tok_assets.errors import UserError, require, suggestion
from tok_assets.sources.formats import FORMATS

END_OF_TEXT = "<|endoftext|>"
# These keys do not change what a file's segment holds, so changing one reads no file again.
NOT_READING = ("dedup", "held_out", "on_error", "special_tokens", "where", "filter", "sample", "keep_fields")

Field = str | int
Role = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class ReadSettings:
    text_field: Field | tuple[Field, ...] = "text"
    split: Literal["file", "line", "paragraph"] = "file"
    encoding: str | dict[str, str] = "utf-8"  # A name, or names by glob.
    on_error: Literal["fail", "skip"] = "fail"
    marker: str | None = None
    format: str | None = None
    header: bool | None = None
    include: str | tuple[str, ...] = ()
    exclude: str | tuple[str, ...] = ()
    records: str | None = None
    escape: str | None = None
    join_rows: bool = False
    held_out: bool = True
    dedup: bool = False
    where: str | None = None
    filter: str | None = None  # "file.py:function"
    sample: float = 1.0
    keep_fields: tuple[str, ...] = ()
    special_tokens: Literal["parse", "text"] | None = None
    chat_field: str | tuple[str, str] | None = None
    train_on: Literal["assistant", "last", "all"] = "assistant"

    def __post_init__(self) -> None:
        require(0 < self.sample <= 1, "sample must be above 0 and at most 1, such as 0.01")
        is_named = self.filter is None or re.fullmatch(r".+:\w+", self.filter)
        require(bool(is_named), 'filter takes a Python file and a function in it, such as "filters.py:keep"')
        require("text" not in self.keep_fields, "keep_fields need not name `text`, which the tokens hold; remove it")
        for encoding in self.encoding.values() if isinstance(self.encoding, dict) else [self.encoding]:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding)
            except (LookupError, ValueError):
                raise UserError(f'{encoding!r} is no text encoding; use one such as "cp1252" or "utf-16".') from None
        is_usable = re.fullmatch(r'[^\w\s",;|\0\x80-\U0010ffff]?', self.escape or "")
        require(bool(is_usable), 'escape takes one ASCII sign that is no quote or delimiter, such as "\\\\"')
        if self.format is not None and self.format not in FORMATS:
            raise UserError(f"format = {self.format!r:.80} is not valid. {suggestion(self.format, FORMATS)}")
        named = all(name > 0 if isinstance(name, int) else name for name in self.fields)
        require(named and bool(self.fields), "text_field takes a name, a column number from 1, or a list of them")
        require(self.chat_field is None or all(self.chat_field or [""]), "chat_field takes a name, or a pair of them")
        require(not (self.chat_field and self.join_rows), "conversations cannot be joined; set join_rows = false")
        require("\r" not in (self.marker or ""), "write a line end in `marker` as \\n")
        require(
            self.split == "file" or "\n" not in (self.marker or ""), 'a marker of several lines needs split = "file"'
        )

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.text_field if isinstance(self.text_field, tuple) else (self.text_field,)


@dataclass(frozen=True)
class CorpusSettings(ReadSettings):
    source: str | None = None
    role: Role | None = None


@dataclass(frozen=True)
class SourceSettings:
    """All that decides which corpora there are. Every path in it is absolute."""

    corpora_folder: Path
    build_folder: Path
    read: ReadSettings
    corpus: dict[str, CorpusSettings]


def read_settings_of(settings: ReadSettings) -> ReadSettings:
    """The keys that decide what is read, without the corpus's place and role."""
    return ReadSettings(**{key.name: getattr(settings, key.name) for key in dataclasses.fields(ReadSettings)})
