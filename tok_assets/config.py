"""The settings: one typed model for tok-assets.toml, the command and Dagster. docs/settings.md lists them."""

import dataclasses
import io
import os
import tomllib
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from tok_assets.errors import UserError, suggestion
from tok_assets.training.exports.options import FORMATS, ExportOptions

FILE_NAME = "tok-assets.toml"
CONFIG_VARIABLE = "TOK_ASSETS_CONFIG"
DEFAULT_TOKENIZER = "openai-community/gpt2"
END_OF_TEXT = "<|endoftext|>"

Field = str | int
Format = Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "arrow"]
Table = TypeVar("Table")


@dataclass(frozen=True)
class PathSettings:
    corpora: str = "data/corpora"
    build: str = "data/build"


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
        _require(self.vocab_size >= n_fixed, f"vocab_size must be at least {n_fixed}: the bytes and special tokens")
        _require(all(self.specials), "a special token cannot be empty")
        for key in ("min_frequency", "sample_bytes", "pad_vocab_to"):
            _require(getattr(self, key) >= 1, f"{key} must be at least 1")
        _require(max(self.vocab_size, self.pad_vocab_to) <= 1 << 24, "a vocabulary holds at most 16,777,216 tokens")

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
    bos: bool = True
    lowercase: bool | None = None
    add_prefix_space: bool | None = None
    add_prefix_new_line: bool = False

    def __post_init__(self) -> None:
        _require(not (self.load and self.train), "both `load` and `train` are set; keep one of them")
        _require(self.load != "", "`load` is empty; name a tokenizer or leave the key out")


@dataclass(frozen=True)
class ReadSettings:
    text_field: Field | tuple[Field, ...] = "text"
    split: Literal["file", "line", "paragraph"] = "file"
    encoding: str = "utf-8"
    on_error: Literal["fail", "skip"] = "fail"
    marker: str | None = None
    format: Format | None = None
    header: bool | None = None
    include: str | tuple[str, ...] = ()
    exclude: str | tuple[str, ...] = ()
    join_rows: bool = False
    held_out: bool = True
    dedup: bool = False

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise UserError(f'{self.encoding!r} is no text encoding; use one such as "cp1252" or "utf-16".') from None
        named = all(name > 0 if isinstance(name, int) else name for name in self.fields)
        _require(named and bool(self.fields), "text_field takes a name, a column number from 1, or a list of them")
        _require("\r" not in (self.marker or ""), "write a line end in `marker` as \\n")
        _require(
            self.split == "file" or "\n" not in (self.marker or ""), 'a marker of several lines needs split = "file"'
        )

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.text_field if isinstance(self.text_field, tuple) else (self.text_field,)


@dataclass(frozen=True)
class CorpusSettings(ReadSettings):
    source: str | None = None


@dataclass(frozen=True)
class AdaptiveSettings:
    enabled: bool = True
    load: str | None = None
    clusters: int | None = None
    cutoffs: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _require(self.clusters is None or 1 <= self.clusters <= 16, "clusters must be from 1 to 16")
        _require(not (self.clusters and self.cutoffs), "both `clusters` and `cutoffs` are set; keep one of them")
        rising = all(low < high for low, high in zip((0, *self.cutoffs), self.cutoffs, strict=False))
        _require(rising, "cutoffs must be positive and rising, such as [2000, 10000]")


@dataclass(frozen=True)
class ExportSettings(ExportOptions):
    formats: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.formats:
            _require(name in FORMATS, f"there is no export format `{name}`. {suggestion(name, FORMATS)}")


@dataclass(frozen=True)
class RefreshSettings:
    cron: str | None = None
    timezone: str = "UTC"
    interval_seconds: int = 30

    def __post_init__(self) -> None:
        _require(self.interval_seconds >= 1, "interval_seconds must be at least 1")


@dataclass(frozen=True)
class ComputeSettings:
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        _require(self.workers is None or self.workers >= 1, "workers must be at least 1")


@dataclass(frozen=True)
class Settings:
    root: Path  # Where relative paths start.
    paths: PathSettings = field(default_factory=PathSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    read: ReadSettings = field(default_factory=ReadSettings)
    corpus: dict[str, CorpusSettings] = field(default_factory=dict)
    adaptive: AdaptiveSettings = field(default_factory=AdaptiveSettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    refresh: RefreshSettings = field(default_factory=RefreshSettings)
    compute: ComputeSettings = field(default_factory=ComputeSettings)

    def __post_init__(self) -> None:
        needs_ranks = self.export.formats and self.export.ids == "adaptive"
        _require(self.adaptive.enabled or not needs_ranks, '[export] ids = "adaptive" needs [adaptive] enabled = true')

    def resolve(self, path: str) -> Path:
        return Path(os.path.abspath(self.root / os.path.expanduser(path)))

    @property
    def build_folder(self) -> Path:
        return self.resolve(self.paths.build)


def find_settings_file(path: str | Path | None = None) -> Path | None:
    """The file named by the caller or the environment, or else the one in the current folder, if any."""
    if named := path or os.environ.get(CONFIG_VARIABLE):
        if not os.path.isfile(named):
            raise UserError(f"{named}: no such settings file. Check the path, or write one with `tok-assets init`.")
        return Path(os.path.abspath(named))
    return Path.cwd() / FILE_NAME if os.path.exists(FILE_NAME) else None


def load_settings(path: str | Path | None = None) -> Settings:
    file = find_settings_file(path)
    if file is None:
        return Settings(Path.cwd())
    try:
        return parse_settings(file.read_text("utf-8-sig"), file.parent)
    except UnicodeDecodeError:
        raise UserError(f"{file}: not UTF-8 text. Save the file as UTF-8.") from None
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def parse_settings(text: str, root: Path) -> Settings:
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"not valid TOML: {error}. Text needs quotes, and a backslash is written twice.") from None
    kinds = {name: kind for name, kind in typing.get_type_hints(Settings).items() if name != "root"}
    _refuse_unknown_keys(tables, kinds, "the file")
    corpora = _as_table(tables.pop("corpus", {}), "corpus")
    parsed = {name: parse_table(kinds[name], table, name) for name, table in tables.items()}
    parsed["corpus"] = {
        name: parse_table(CorpusSettings, tables.get("read", {}) | _as_table(table, f"corpus.{name}"), f"corpus.{name}")
        for name, table in corpora.items()
    }
    return Settings(root, **parsed)


def parse_table(kind: type[Table], table: object, name: str) -> Table:
    """One checked table of settings, from TOML or from keyword arguments."""
    kinds = typing.get_type_hints(kind)
    _refuse_unknown_keys(_as_table(table, name), kinds, f"[{name}]")
    values: dict[str, Any] = {}
    for key, value in _as_table(table, name).items():
        if key == "train":
            values[key] = parse_table(TrainSettings, value, f"{name}.train")
            continue
        try:
            msgspec.msgpack.encode(value, enc_hook=str)  # Fingerprints hold 64-bit numbers at most.
            values[key] = msgspec.convert(value, kinds[key])
        except (OverflowError, RecursionError):
            raise UserError(f"[{name}] {key} is too large. Give it a smaller value.") from None
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            raise UserError(
                f"[{name}] {key} = {value!r:.80} is not valid. {_advice(kinds[key], value, error)}"
            ) from None
        _require(not isinstance(value, str) or "\0" not in value, f"[{name}] {key} holds a NUL character; remove it")
    try:
        return kind(**values)
    except UserError as error:
        raise UserError(f"[{name}] {error}") from None


def read_settings_of(settings: ReadSettings) -> ReadSettings:
    """The keys that decide what is read, without where it is read from."""
    return ReadSettings(**{key.name: getattr(settings, key.name) for key in dataclasses.fields(ReadSettings)})


def _advice(kind: object, value: object, error: Exception) -> str:
    for option in (kind, *typing.get_args(kind)):
        if typing.get_origin(option) is Literal:
            return suggestion(str(value), typing.get_args(option))
    return f"{str(error).replace(' | null', '')}."


def _refuse_unknown_keys(table: dict[str, Any], known: dict[str, Any], where: str) -> None:
    for key in sorted(table.keys() - known.keys()):
        homes = {name: kind for name, kind in typing.get_type_hints(Settings).items() if dataclasses.is_dataclass(kind)}
        homes |= {"tokenizer.train": TrainSettings, "corpus.NAME": CorpusSettings}
        home = next((name for name, kind in homes.items() if key in typing.get_type_hints(kind)), None)
        advice = f"It belongs under [{home}]." if home else suggestion(key, known)
        if where.startswith("[corpus.") and isinstance(table[key], dict):
            advice = f'A name with a dot needs quotes: [corpus."{where[8:-1]}.{key}"].'
        raise UserError(f"unknown key `{key}` in {where}. {advice}")


def _as_table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"`{name}` must be a table. Write [{name}] on a line of its own, with its keys below.")
    return value


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise UserError(message if message.endswith((".", "?")) else f"{message}.")
