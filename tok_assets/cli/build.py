"""`tok-assets build`"""

import re
from argparse import Namespace
from collections import Counter

from tok_assets import pipeline
from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.summary import summarize
from tok_assets.cli.terminal import warn
from tok_assets.errors import Damaged, UserError

REPAIRS = 3  # Of one file or corpus, which can be damaged in several places.
_VARYING = re.compile(r"\b[0-9a-f]{16}\.| \(Unable")  # A work file's name, or HDF5's words, which can hold the time.


def run(arguments: Namespace) -> None:
    found: Counter[str] = Counter()
    while True:
        try:
            return _build(arguments, is_repair=bool(found))
        except Damaged as error:
            found[place := _VARYING.split(str(error))[0]] += 1
            if found[place] > REPAIRS:
                raise
            warn(f"{str(error).partition('. ')[0]}. Making it anew.")


def _build(arguments: Namespace, *, is_repair: bool) -> None:
    with open_run(arguments, needs_workers=True) as run:
        names = chosen_corpora(run, [])
        if error := next((source.error for source in run.sources.values() if source.error), None):
            raise UserError(error)
        run.hold()
        # Dagster takes two seconds to start and to record a run. The workers begin now, and each
        # asset then finds its work done or under way.
        ahead = run.in_background(lambda: pipeline.build(run))
        if is_repair:  # Each further find ends this attempt, and should not cost a Dagster run.
            ahead.result()
        from tok_assets.orchestration.launch import Launcher

        with Launcher(run) as launcher:
            launcher.execute("build", names)
    summarize(run, names)
