"""The whole graph without Dagster, as the command runs it while Dagster starts, and the export stage."""

import dataclasses
from collections.abc import Iterable

from tok_assets import fits, stages
from tok_assets.errors import UserError
from tok_assets.exports.settings import EXPORT_VERSION, ExportSettings
from tok_assets.hdf5.file import ArrayFile
from tok_assets.run import Outcome, Run
from tok_assets.runtime.fingerprints import fingerprint, non_default
from tok_assets.settings import Settings
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import DEFAULT_TOKENIZER


def build(run: Run) -> None:
    """Every corpus, with the tokenizer and the rank map refitted."""
    names, tokenizer = list(run.sources), begin_build(run)
    stages.catch_up(run, names, tokenizer)
    if run.settings.adaptive.enabled:
        stages.catch_up(run, names, tokenizer, stages.save_checked(run, [fits.fit_rank_map(run)])[0])


def begin_build(run: Run) -> Tokenizer:
    """Fit the tokenizer while the corpora are read."""
    names = list(run.sources)
    run.in_background(lambda: run.in_bundles(lambda some: stages.read(run, some), names))
    fit = fits.fit_tokenizer(run)
    run.save_meanwhile([None], lambda: fits.save_tokenizer(run, fit))
    return fit.tokenizer


def refresh(run: Run, names: list[str]) -> dict[str, UserError]:
    """These corpora, with the stored tokenizer and rank map. One that fails is returned, and holds back no other."""
    tokenizer = fits.kept_tokenizer(run)
    rank_map = fits.kept_rank_map(run) if run.settings.adaptive.enabled else None

    def attempt(name: str) -> UserError | None:
        try:
            stages.catch_up(run, [name], tokenizer, rank_map)
        except UserError as error:
            return error
        return None

    return {name: error for name, error in run.each(attempt, names).items() if error}


def export_inputs(run: Run) -> list[ArrayFile]:
    """A build exports today's text of every corpus. A refresh takes the others as they stand: one may be mid-copy."""
    if run.keeps_ids:
        return kept_export_inputs(run)
    asset = exported_asset(run.settings)
    rank_map = fits.kept_rank_map(run) if asset == "adaptive" else None
    stages.catch_up(run, run.sources, fits.kept_tokenizer(run), rank_map)
    return _stored_inputs(run, run.sources)


def kept_export_inputs(run: Run) -> list[ArrayFile]:
    """A corpus whose source is gone stays in the exports, as its arrays stay, until a build or `clean`."""
    from tok_assets.exports.manifest import read_manifest

    manifests = (read_manifest(run.store.export_folder(format)) for format in run.settings.export.formats)
    return _stored_inputs(run, {*run.sources, *(name for manifest in manifests for name in manifest.corpora)})


def _stored_inputs(run: Run, names: Iterable[str]) -> list[ArrayFile]:
    asset = exported_asset(run.settings)
    return [file for name in sorted(names) if (file := run.store.arrays(asset, name))]


def exported_asset(settings: Settings) -> str:
    return "adaptive" if settings.export.ids == "adaptive" else "tokens"


def export_options(run: Run) -> ExportSettings:
    """With the hub's name for the tokenizer, where a trainer that loads it by that name gets these very ids."""
    settings, options = run.settings, run.settings.export
    name = settings.tokenizer.load or DEFAULT_TOKENIZER
    if options.tokenizer_name or options.ids == "adaptive" or settings.tokenizer.train:
        return options
    is_from_hub = not settings.resolve(name).exists() and not fits.tokenizer_fault(settings, run.store.fit())
    return dataclasses.replace(options, tokenizer_name=name) if is_from_hub else options


def export_fingerprint(format: str, files: list[ArrayFile], settings: ExportSettings) -> str:
    inputs = [(file.path.name, file.fingerprint) for file in files]
    return fingerprint(EXPORT_VERSION, format, inputs, non_default(settings, but=("formats",)))


def save_export(run: Run, format: str, files: list[ArrayFile]) -> None:
    from tok_assets.exports.run import export

    version = export_fingerprint(format, files, run.settings.export)

    def work() -> None:
        if run.store.export_fingerprint(format) != version:
            paths = [file.path for file in files]
            folder, workers = run.store.export_folder(format), run.settings.compute.workers
            export(format, paths, folder, export_options(run), add_held_out=False, workers=workers, fingerprint=version)
            run.outcomes[f"export_{format}", None] = Outcome(0.0, 0.0)

    run.once(("export", version), work)


def verify_export(run: Run, format: str) -> None:
    from tok_assets.exports.run import verify_export

    files, folder = kept_export_inputs(run), run.store.export_folder(format)
    if run.store.export_fingerprint(format) != export_fingerprint(format, files, run.settings.export):
        raise UserError(f"{folder} is missing, damaged or out of date. Run `tok-assets refresh`.")
    paths, workers = [file.path for file in files], run.settings.compute.workers
    verify_export(format, paths, folder, export_options(run), add_held_out=False, workers=workers)
