"""What the commands share: their settings, their run and their corpora."""

import dataclasses
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from tok_assets.cli.summary import report_passed_over
from tok_assets.cli.terminal import showing
from tok_assets.errors import UserError
from tok_assets.run import Run
from tok_assets.settings import Settings, load_settings
from tok_assets.sources.discovery import name_at
from tok_assets.sources.listing import is_remote, without_password
from tok_assets.sources.settings import CorpusSettings


def settings_of(arguments: Namespace) -> Settings:
    settings = load_settings(arguments.config)
    for source in arguments.source:
        name, location = named_source(source)
        if name in settings.corpus and settings.corpus[name].source not in (None, location):
            shown = without_password(source)
            raise UserError(f"There is already a corpus `{name}`. Rename {shown}, or name it with [corpus.NAME].")
        read = dataclasses.asdict(settings.corpus.get(name) or settings.read)
        read["source"] = location
        settings = dataclasses.replace(settings, corpus=settings.corpus | {name: CorpusSettings(**read)})
    return settings


def named_source(source: str) -> tuple[str, str]:
    """A corpus's name and location, from a path on the command line."""
    location = source if is_remote(source) else os.path.abspath(os.path.expanduser(source))
    return name_at(location), location


@contextmanager
def open_run(arguments: Namespace, *, keeps_ids: bool = False, needs_workers: bool = False) -> Iterator[Run]:
    with Run(settings_of(arguments), keeps_ids=keeps_ids) as run:
        if needs_workers:
            run.pool.fork_workers()
        with showing(run.progress):
            yield run


def chosen_corpora(run: Run, names: list[str]) -> list[str]:
    """The named corpora, or all."""
    if not run.sources:
        report_passed_over(run)
        folder = run.settings.resolve(run.settings.paths.corpora)
        raise UserError(
            f"There are no corpora in {folder}. Put a folder or file of text there, set [paths] corpora, "
            "or pass --source PATH."
        )
    return sorted({run.source(name).name for name in names}) or list(run.sources)
