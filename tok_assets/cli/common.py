"""What the commands share: their run and their corpora."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tok_assets.cli.summary import report_passed_over
from tok_assets.cli.terminal import showing
from tok_assets.errors import UserError
from tok_assets.graph.added_sources import remembered
from tok_assets.graph.run import Run, no_corpora
from tok_assets.graph.store import Store
from tok_assets.graph.table import new_run
from tok_assets.settings import TrialSettings, load_settings
from tok_assets.sources.discovery import name_at
from tok_assets.sources.listing import is_remote, without_password


@contextmanager
def open_run(
    config: str | Path | None, sources: Sequence[str] = (), *, forks: bool = False, sample: float | None = None
) -> Iterator[Run]:
    """`sources` are those given with --source. `forks` starts the workers now, which needs a process of our own."""
    settings, added = load_settings(config), dict[str, str]()
    for name, location in map(named_source, sources):
        table = settings.sources.corpus.get(name)
        if added.setdefault(name, location) != location or (table and table.source not in (None, location)):
            shown = without_password(location)
            raise UserError(f"There is already a corpus `{name}`. Rename {shown}, or name it with [corpus.NAME].")
    if sample is not None:
        added = remembered(Store(settings.build_folder)) | added
        settings = TrialSettings.of(settings, sample)
    with new_run(settings, added) as run:
        if forks:
            run.pool.fork_workers()
        with showing(run.progress):
            yield run


def named_source(source: str) -> tuple[str, str]:
    """A corpus's name and location, from a path on the command line."""
    location = source if is_remote(source) else os.path.abspath(os.path.expanduser(source))
    return name_at(location), location


def chosen_corpora(run: Run, names: Sequence[str]) -> list[str]:
    """The named corpora, or all."""
    if not run.sources:
        report_passed_over(run)
        raise UserError(no_corpora(run.settings))
    return sorted({run.source(name).name for name in names}) or list(run.sources)
