"""Reads tok-assets.toml. Each folder declares its own table in its settings.py, and docs/settings.md lists all."""

import dataclasses
import os
import tomllib
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import msgspec

from tok_assets.arrays.settings import AdaptiveSettings
from tok_assets.curate.settings import CurateSettings
from tok_assets.errors import UserError, require, suggestion
from tok_assets.exports.settings import ExportSettings
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.sources.settings import CorpusSettings, ReadSettings, SourceSettings
from tok_assets.tokenizer.settings import TokenizerSettings, TrainSettings
from tok_assets.training.settings import MixSettings

FILE_NAME = "tok-assets.toml"
CONFIG_VARIABLE = "TOK_ASSETS_CONFIG"

Table = TypeVar("Table")
Read = TypeVar("Read", bound=ReadSettings)


@dataclass(frozen=True)
class PathSettings:
    corpora: str = "data/corpora"
    build: str = "data/build"


@dataclass(frozen=True)
class RefreshSettings:
    cron: str | None = None
    timezone: str = "UTC"
    interval_seconds: int = 30

    def __post_init__(self) -> None:
        require(self.interval_seconds >= 1, "interval_seconds must be at least 1")


@dataclass(frozen=True)
class Settings:
    root: Path  # Where relative paths start.
    paths: PathSettings = field(default_factory=PathSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    read: ReadSettings = field(default_factory=ReadSettings)
    corpus: dict[str, CorpusSettings] = field(default_factory=dict)
    curate: CurateSettings = field(default_factory=CurateSettings)
    adaptive: AdaptiveSettings = field(default_factory=AdaptiveSettings)
    mix: MixSettings = field(default_factory=MixSettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    refresh: RefreshSettings = field(default_factory=RefreshSettings)
    compute: ComputeSettings = field(default_factory=ComputeSettings)

    def __post_init__(self) -> None:
        needs_ranks = self.export.formats and self.export.ids == "adaptive"
        require(self.adaptive.enabled or not needs_ranks, '[export] ids = "adaptive" needs [adaptive] enabled = true')

    def resolve(self, path: str) -> Path:
        return Path(os.path.abspath(self.root / os.path.expanduser(path)))

    @property
    def build_folder(self) -> Path:
        return self.resolve(self.paths.build)

    @property
    def sources(self) -> SourceSettings:
        corpora = {
            name: dataclasses.replace(table, source=str(self.resolve(table.source)))
            if table.source is not None and "://" not in table.source
            else table
            for name, table in self.corpus.items()
        }
        corpora = {name: self._with_full_filter(table) for name, table in corpora.items()}
        folders = self.resolve(self.paths.corpora), self.resolve(self.paths.build)
        return SourceSettings(*folders, self._with_full_filter(self.read), corpora)

    def _with_full_filter(self, table: Read) -> Read:
        return dataclasses.replace(table, filter=str(self.resolve(table.filter))) if table.filter else table


class TrialSettings(Settings):
    """The settings of `build --sample`, whose outputs have a folder and a Dagster home of their own."""

    @classmethod
    def of(cls, settings: Settings, share: float) -> Self:
        require(0 < share <= 1, "--sample must be above 0 and at most 1, such as 0.01")
        tables: dict[str, Any] = {
            "read": dataclasses.replace(settings.read, sample=settings.read.sample * share),
            "corpus": {name: dataclasses.replace(t, sample=t.sample * share) for name, t in settings.corpus.items()},
            "mix": dataclasses.replace(settings.mix, tokens=None),  # A sample could not fill the real budget.
        }
        return cls(**vars(settings) | tables)

    @property
    def build_folder(self) -> Path:
        return super().build_folder / "sample"


LoadSettings = Callable[[], Settings]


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
        require(not isinstance(value, str) or "\0" not in value, f"[{name}] {key} holds a NUL character; remove it")
    try:
        return kind(**values)
    except UserError as error:
        raise UserError(f"[{name}] {error}") from None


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
