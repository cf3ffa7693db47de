"""`tok-assets clean`"""

from argparse import Namespace

from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.terminal import say
from tok_assets.errors import listing
from tok_assets.status import removed_corpora


def run(arguments: Namespace) -> None:
    with open_run(arguments) as run:
        if not run.settings.resolve(run.settings.paths.corpora).is_dir():
            chosen_corpora(run, [])  # With no source at all, it is the path that is wrong.
        run.hold()
        removed = removed_corpora(run)
        for name in removed:
            run.store.remove_corpus(name)
        run.store.remove_unfinished()
    say(f"Deleted the outputs of: {listing(removed)}." if removed else "No removed corpus has outputs.")
