"""The `export_<format>` stages."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from tok_assets.exports.formats import FORMATS
from tok_assets.exports.manifest import read_manifest, stored_export
from tok_assets.exports.report import Report
from tok_assets.exports.settings import EXPORT_VERSION
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Markdown, Stage
from tok_assets.graph.stages.tokenizer import Fit
from tok_assets.graph.store import Store
from tok_assets.hdf5.file import ArrayFile
from tok_assets.runtime.fingerprints import fingerprint, non_default
from tok_assets.settings import Settings
from tok_assets.tokenizer.chat.options import with_given_template
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import DEFAULT_TOKENIZER, TokenizerSettings


class Export(NamedTuple):
    folder: Path
    fingerprint: str
    report: Report


class ExportStage(Stage[Export]):
    """All corpora in a trainer's format. A corpus whose refresh failed is exported as it was last built."""

    kinds = ("numpy",)
    is_partitioned = False
    works_ahead = False

    def __init__(self, settings: Settings, format: str) -> None:
        super().__init__(settings)
        self.format, self.name = format, f"export_{format}"
        self.exported = "adaptive" if settings.export.ids == "adaptive" else "tokens"
        self.inputs = (self.exported, "mix") if settings.mix.enabled else (self.exported,)

    def settings_version(self) -> str:
        options, mix = non_default(self.settings.export, but=("formats",)), non_default(self.settings.mix)
        return fingerprint(EXPORT_VERSION, self.format, options, mix)

    def fingerprint(self, run: Run, name: str) -> str:
        files, fit = [(file.path.name, file.fingerprint) for file in self._files(run)], run.stored("tokenizer")
        config = fit and (self._tokenizer(fit).facts.config, fit.tokenizer.facts.declared_end)
        # Files that name their own folder are wrong once the project has moved.
        named = FORMATS[self.format].names_tokenizer and (self._tokenizer_name(run) or bytes(run.store.root.resolve()))
        return fingerprint(self.settings_version(), files, config, named)

    def why_stale(self, run: Run, name: str, stored: Export) -> str:
        return "not made from the arrays and options as they are now"

    def work(self, run: Run, name: str) -> tuple[Export, float]:
        """An export is written as it is published, because it is staged inside its own folder."""
        return Export(self.path(run.store, name), self.fingerprint(run, name), Report()), 0.0

    def publish(self, run: Run, name: str, draft: Export) -> Export:
        return draft._replace(report=self._export(run, fingerprint=draft.fingerprint))

    def verify(self, run: Run, name: str) -> None:
        self._export(run, verifies=True)

    def _export(self, run: Run, **more: Any) -> Report:
        from tok_assets.exports.run import export

        paths = [file.path for file in self._files(run)]
        return export(self.format, paths, self.path(run.store, SHARED), **self.arguments(run), **more)

    def arguments(self, run: Run) -> dict[str, Any]:
        """What an export takes from the project."""
        fit = run.stored("tokenizer")
        return {
            "options": dataclasses.replace(self.settings.export, tokenizer_name=self._tokenizer_name(run)),
            "add_held_out": False,
            "workers": self.settings.compute.workers,
            "tokenizer": fit and self._tokenizer(fit),
            "mix": self.settings.mix if self.settings.mix.enabled else None,
        }

    def _tokenizer(self, fit: Fit) -> Tokenizer:
        return with_given_template(fit.tokenizer, self.settings.tokenizer, self.settings.root)

    def _tokenizer_name(self, run: Run) -> str:
        """The option `tokenizer_name`, or else the hub's name if that gives a trainer these ids and this end token."""
        options, table, fit = self.settings.export, self.settings.tokenizer, run.stored("tokenizer")
        hub_name = table.load or DEFAULT_TOKENIZER
        is_as_on_the_hub = (
            options.ids == "plain"
            and table == TokenizerSettings(load=table.load, bos=table.bos, lossy=table.lossy)
            and not self.settings.resolve(hub_name).exists()
            and fit
            and not run.stages["tokenizer"].why_not_kept(run, fit)
            and fit.tokenizer.facts.declared_end in (None, fit.tokenizer.facts.separator_token)
        )
        return options.tokenizer_name or (hub_name if is_as_on_the_hub else "")

    def _files(self, run: Run) -> list[ArrayFile]:
        """A corpus whose source is gone stays in the exports, as its arrays stay, until a build or `clean`."""
        stages = (stage for stage in run.stages.values() if isinstance(stage, ExportStage) and not run.is_build)
        kept = (name for stage in stages for name in read_manifest(stage.path(run.store, SHARED)).corpora)
        return [file for name in sorted({*run.sources, *kept}) if (file := run.stored(self.exported, name))]

    def load(self, store: Store, name: str) -> Export | None:
        manifest = stored_export(folder := self.path(store, name))
        return Export(folder, manifest.fingerprint, manifest.report) if manifest else None

    def path(self, store: Store, name: str) -> Path:
        return store.root / "exports" / self.format

    def facts(self, run: Run, name: str, value: Export) -> dict[str, object]:
        return {"tokens": value.report.n_tokens, "contents": Markdown.of_table(value.report.lines())}

    def summary(self, run: Run, name: str, value: Export) -> list[str]:
        return ["", f"Exported as {self.format}: {value.folder}", *value.report.lines()]

    def for_users(self, value: Export) -> Path:
        return value.folder
