"""`tok-assets verify`"""

from argparse import Namespace

from tok_assets import pipeline
from tok_assets.cli.common import chosen_corpora, open_run
from tok_assets.cli.terminal import counted, say, warn
from tok_assets.errors import UserError
from tok_assets.verify import verify


def run(arguments: Namespace) -> int:
    with open_run(arguments, keeps_ids=True, needs_workers=True) as run:

        def attempt(name: str) -> int | UserError:
            try:
                return run.once(("verify", name), lambda: verify(run, name))
            except UserError as error:
                return error

        results = run.each(attempt, chosen_corpora(run, arguments.corpora))
        for format in () if arguments.corpora else run.settings.export.formats:
            try:
                pipeline.verify_export(run, format)
                say(f"export_{format}: verified")
            except UserError as fault:
                results[f"export_{format}"] = fault
    for name, result in results.items():
        if isinstance(result, int):
            say(f"{name}: verified, {counted(result, 'document')}")
    errors = dict.fromkeys(str(result) for result in results.values() if isinstance(result, UserError))
    for error in errors:
        warn(f"error: {error}")
    return int(bool(errors))
