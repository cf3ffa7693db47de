"""`tok-assets export`"""

import dataclasses
from argparse import Namespace
from pathlib import Path

from tok_assets.commands.common import open_run
from tok_assets.errors import UserError, suggestion
from tok_assets.run import Run
from tok_assets.status import status_of
from tok_assets.terminal import short, table, warn
from tok_assets.training.exports.options import ExportOptions
from tok_assets.training.exports.run import export


def run(arguments: Namespace) -> None:
    with open_run(arguments) as run:
        given = {option.name: getattr(arguments, option.name) for option in dataclasses.fields(ExportOptions)}
        options = dataclasses.replace(
            run.settings.export, **{k: value for k, value in given.items() if value is not None}
        )
        asset = "adaptive" if options.ids == "adaptive" else "tokens"
        paths = [_path(run, asset, name) for name in _names(run, arguments.corpora, asset)]
        written = export(arguments.format, paths, Path(arguments.out), options)
    rows = [[short(file.path), f"{file.n_docs:,}", f"{file.n_tokens:,}"] for file in written]
    table([["file", "documents", "tokens"], *rows], right=(1, 2))


def _names(run: Run, chosen: list[str], asset: str) -> list[str]:
    """The arrays are exported as they are, also where the sources are not at hand."""
    built = run.store.names()
    for name in chosen:
        if name not in built and name not in run.sources:
            raise UserError(f"There is no corpus `{name}`. {suggestion(name, {*built, *run.sources})}")
    names = list(dict.fromkeys(chosen)) or list(run.sources) or built
    for name, reasons in status_of(run).corpora.items():
        if name in names and reasons.get(asset) and run.store.arrays(asset, name):
            warn(f"`{name}` is exported as it was last built; `tok-assets refresh` would bring it up to date.")
    return names


def _path(run: Run, asset: str, name: str) -> Path:
    if asset == "adaptive" and not run.settings.adaptive.enabled:
        raise UserError("There are no adaptive ids with [adaptive] enabled = false. Turn it on, and build.")
    if run.store.arrays(asset, name) is None:
        raise UserError(f"{run.store.path(asset, name)} is missing or damaged. Run `tok-assets build` first.")
    return run.store.path(asset, name)
