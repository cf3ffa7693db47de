"""`tok-assets refresh`"""

import itertools
from argparse import Namespace

from tok_assets import fits, pipeline
from tok_assets.cli import build
from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.summary import report_left_out, summarize
from tok_assets.cli.terminal import say, warn
from tok_assets.errors import UserError
from tok_assets.run import Run
from tok_assets.status import status_of


def run(arguments: Namespace) -> int | None:
    with open_run(arguments, keeps_ids=True) as run:
        names = chosen_corpora(run, arguments.corpora)
        run.hold()
        status = status_of(run)
        stale = [name for name in status.stale if name in names]
        if not status.needs_first_build:
            chosen = stale or names[: status.has_stale_exports]  # Any corpus's run renews the exports.
            failures = _refresh(run, chosen)
    if status.needs_first_build:
        say("Nothing is built yet, so this is a build.")
        build.run(arguments)
        return None
    if refreshed := [name for name in chosen if name not in failures]:
        summarize(run, refreshed)
    else:
        say("Nothing was refreshed." if failures else "Everything is up to date.")
        report_left_out(run)
    for error in failures.values():
        warn(f"error: {error}")
    return int(bool(failures))


def _refresh(run: Run, names: list[str]) -> dict[str, UserError]:
    fits.kept_tokenizer(run)
    if run.settings.adaptive.enabled:
        fits.kept_rank_map(run)
    if not names:
        return {}
    ahead = run.in_background(lambda: pipeline.refresh(run, names))
    from tok_assets.orchestration.launch import Launcher

    with Launcher(run) as launcher:
        failures = ahead.result()
        # A Dagster run covers a range of partitions and fails as a whole, so a corpus that failed gets its own.
        for key, group in itertools.groupby(run.sources, lambda name: name if name in failures else name in names):
            try:
                if key:
                    launcher.execute("refresh", list(group))
            except UserError as error:
                failures.setdefault(str(key), error)
    return failures
