"""`tok-assets build`"""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.summary import summarize
from tok_assets.cli.terminal import warn
from tok_assets.errors import Damaged, UserError
from tok_assets.graph.run import Run

REPAIRS = 3  # One file or corpus is remade this often, since it can be damaged in several places.


def run(arguments: Namespace) -> None:
    build(arguments.config, arguments.source, forks=True, sample=arguments.sample)


def build(
    config: str | Path | None, sources: Sequence[str] = (), *, forks: bool = False, sample: float | None = None
) -> None:
    """Damage is marked where it is found, so each further attempt makes that output anew."""
    found: Counter[Path] = Counter()
    while True:
        try:
            with open_run(config, sources, forks=forks, sample=sample) as run:
                _build(run)
            return summarize(run, list(run.sources))
        except Damaged as error:
            is_draft = error.place.parent.suffix == ".unfinished"  # A draft has a new name each time.
            found[place := error.place.parent if is_draft else error.place] += 1
            if found[place] > REPAIRS:
                raise
            warn(f"{error.place} is damaged. Making it anew.")


def _build(run: Run) -> None:
    run.hold()
    names = chosen_corpora(run, [])
    if error := next((source.error for source in run.sources.values() if source.error), None):
        raise UserError(error)
    run.select(list(run.stages), names)
    run.work_ahead()  # Dagster takes a second to start. Each asset then finds its drafts made or under way.
    from tok_assets.defs.launcher import launch

    for failure in launch(run, "build", names).values():
        raise failure
