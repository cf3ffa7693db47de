"""`tok-assets refresh`"""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from tok_assets.cli.build import build
from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.summary import report_left_out, summarize
from tok_assets.cli.terminal import say
from tok_assets.errors import UserError, raise_all
from tok_assets.graph.run import Run
from tok_assets.graph.status import needing_refresh, status_of


def run(arguments: Namespace) -> None:
    refresh(arguments.config, arguments.corpora, arguments.source)


def refresh(config: str | Path | None, corpora: Sequence[str] = (), sources: Sequence[str] = ()) -> None:
    """A corpus that fails holds back no other. Its error is raised at the end."""
    with open_run(config, sources) as run:
        run.hold()
        names = chosen_corpora(run, corpora)
        if not (is_first := run.never_fitted("tokenizer")):
            names = needing_refresh(run, status_of(run), names)
            failures = _refresh(run, names)
            names = sorted(run.due("tokens"))  # Other corpora may have been brought along.
    if is_first:
        say("Nothing is built yet, so this is a build.")
        return build(config, sources)
    if refreshed := [name for name in names if name not in failures]:
        summarize(run, refreshed)
    else:
        current = f"Up to date: {', '.join(corpora)}." if corpora else "Everything is up to date."
        say("Nothing was refreshed." if failures else current)
        report_left_out(run)
    return raise_all(failures.values())


def _refresh(run: Run, names: list[str]) -> dict[str, UserError]:
    for stage in run.stages.values():
        if stage.is_fit and not run.never_fitted(stage.name):
            run.kept(stage.name)
    if not names:
        run.remember_added()
        return {}
    run.select([stage.name for stage in run.stages.values() if stage.is_partitioned], names)
    run.work_ahead()
    from tok_assets.defs.launcher import launch

    return launch(run, "refresh", names)
