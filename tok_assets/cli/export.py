"""`tok-assets export`"""

import dataclasses
from argparse import Namespace
from pathlib import Path

from tok_assets.cli.common import open_run
from tok_assets.cli.terminal import say, short, warn
from tok_assets.errors import UserError, suggestion
from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions
from tok_assets.graph.run import Run
from tok_assets.graph.stages.export import ExportStage
from tok_assets.graph.status import removed_corpora, status_of


def run(arguments: Namespace) -> None:
    flags = {option.name: getattr(arguments, option.name) for option in dataclasses.fields(ExportOptions)}
    flags = {key: value for key, value in flags.items() if value is not None}
    with open_run(arguments.config, arguments.source) as run:
        options = dataclasses.replace(run.settings.export, **flags)
        if options.ids == "adaptive" and not run.settings.adaptive.enabled:
            raise UserError("There are no adaptive ids with [adaptive] enabled = false. Turn it on, and build.")
        stage = ExportStage(dataclasses.replace(run.settings, export=options), arguments.format)
        names = _names(run, arguments.corpora)
        paths = [run.stages[stage.exported].path(run.store, name) for name in names]
        for name, path in zip(names, paths, strict=True):
            if run.stored(stage.exported, name) is None:
                raise UserError(f"{path} is missing or damaged. Run `tok-assets build` first.")
        _warn(run, stage.exported, names, is_all=not arguments.corpora)
        from_project = stage.arguments(run)
        from_project.update({"add_held_out": True, "mix": None} if arguments.corpora else {})
        report = export(arguments.format, paths, Path(arguments.out), **from_project)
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


def _warn(run: Run, stage: str, names: list[str], *, is_all: bool) -> None:
    for name, reasons in status_of(run).corpora.items():
        if name in names and reasons[stage]:
            warn(f"`{name}` is exported as it was last built; `tok-assets refresh` would bring it up to date.")
    for name in removed_corpora(run):
        if is_all and name not in names:
            warn(f"`{name}` is left out, because its source is gone. Name the corpora to export it too.")
