"""`tok-assets export`"""

import dataclasses
from argparse import Namespace
from pathlib import Path

from tok_assets import pipeline
from tok_assets.cli.common import settings_of
from tok_assets.cli.terminal import say, short, warn
from tok_assets.errors import UserError, suggestion
from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions
from tok_assets.run import Run
from tok_assets.status import Status, removed_corpora, status_of


def run(arguments: Namespace) -> None:
    settings = settings_of(arguments)
    flags = {option.name: getattr(arguments, option.name) for option in dataclasses.fields(ExportOptions)}
    options = dataclasses.replace(settings.export, **{key: flags[key] for key in flags if flags[key] is not None})
    if options.ids == "adaptive" and not settings.adaptive.enabled:
        raise UserError("There are no adaptive ids with [adaptive] enabled = false. Turn it on, and build.")
    with Run(dataclasses.replace(settings, export=options)) as run:
        asset = pipeline.exported_asset(run.settings)
        names = _names(run, arguments.corpora)
        paths = [run.store.path(asset, name) for name in names]
        for name, path in zip(names, paths, strict=True):
            if run.store.arrays(asset, name) is None:
                raise UserError(f"{path} is missing or damaged. Run `tok-assets build` first.")
        _warn(status_of(run), asset, names, is_all=not arguments.corpora)
        options = pipeline.export_options(run)
        report = export(
            arguments.format,
            paths,
            Path(arguments.out),
            options,
            add_held_out=bool(arguments.corpora),
            workers=run.settings.compute.workers,
            mix=settings.mix if settings.mix.enabled and not arguments.corpora else None,
        )
    say(f"Exported as {arguments.format} to {short(arguments.out)}\n")
    say("\n".join(report.lines()))


def _names(run: Run, chosen: list[str]) -> list[str]:
    """The arrays are exported as they are, also where the sources are not at hand."""
    built = run.store.names()
    for name in chosen:
        if name not in built and name not in run.sources:
            raise UserError(f"There is no corpus `{name}`. {suggestion(name, {*built, *run.sources})}")
    removed = removed_corpora(run) if run.sources else []
    return list(dict.fromkeys(chosen)) or sorted({*run.sources, *built} - {*removed})


def _warn(status: Status, asset: str, names: list[str], *, is_all: bool) -> None:
    for name, reasons in status.corpora.items():
        if name in names and reasons[asset]:
            warn(f"`{name}` is exported as it was last built; `tok-assets refresh` would bring it up to date.")
    for name in status.removed:
        if is_all and name not in names:
            warn(f"`{name}` is left out, because its source is gone. Name the corpora to export it too.")
