"""`tok-assets clean`"""

from argparse import Namespace

from tok_assets.cli.common import open_run
from tok_assets.cli.terminal import say
from tok_assets.errors import listing
from tok_assets.graph.clean import clean


def run(arguments: Namespace) -> None:
    with open_run(arguments.config, arguments.source) as run:
        deleted, kept = clean(run, arguments.corpora)
    say(f"Deleted the outputs of: {listing(deleted)}." if deleted else "No outputs were deleted.")
    if kept:
        say(f"Kept, since the source may only be out of reach: {listing(kept)}. `tok-assets clean NAME` deletes one.")
