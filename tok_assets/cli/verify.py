"""`tok-assets verify`"""

from argparse import Namespace

from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.terminal import counted, say
from tok_assets.errors import UserError, raise_all
from tok_assets.graph.stage import SHARED
from tok_assets.graph.verify import verify


def run(arguments: Namespace) -> None:
    errors: list[UserError] = []
    with open_run(arguments.config, arguments.source, forks=True) as run:
        run.hold()
        names = chosen_corpora(run, arguments.corpora)
        results = dict(run.side_by_side("verify", lambda name: verify(run, name), names))
        for name in names:
            try:
                results[name].result()
                say(f"{name}: verified, {counted(run.stored('curated', name).corpus.n_docs, 'document')}")
            except UserError as error:
                errors.append(error)
        raise_all(errors)
        for stage in [] if arguments.corpora else verify(run, SHARED):
            say(f"{stage}: verified")
