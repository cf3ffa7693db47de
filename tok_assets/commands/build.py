"""`tok-assets build`"""

from argparse import Namespace

from tok_assets import pipeline
from tok_assets.commands.common import chosen_corpora, open_run
from tok_assets.commands.summary import summarize
from tok_assets.errors import Damaged, UserError
from tok_assets.terminal import warn

REPAIRS = 3  # Damage to the tokens can hide damage to the corpus, and each is found by a run of its own.


def run(arguments: Namespace) -> None:
    for _ in range(REPAIRS):
        try:
            return _build(arguments)
        except Damaged as error:
            warn(f"{str(error).partition('. ')[0]}. Making it anew.")
    return _build(arguments)


def _build(arguments: Namespace) -> None:
    with open_run(arguments, needs_workers=True) as run:
        names = chosen_corpora(run, [])
        if error := next((source.error for source in run.sources.values() if source.error), None):
            raise UserError(error)
        run.hold()
        # Dagster takes two seconds to start and to record a run. The workers begin now, and each
        # asset then finds its work done or under way.
        run.in_background(lambda: pipeline.build(run))
        from tok_assets.orchestration.launch import Launcher

        with Launcher(run) as launcher:
            launcher.execute("build", names)
    summarize(run, names)
