"""The `tok-assets` command: its arguments and its errors. Each command is a module beside this one."""

import argparse
import atexit
import dataclasses
import importlib
import os
import resource
import sys
import typing
from collections.abc import Sequence
from contextlib import suppress

from tok_assets import __version__
from tok_assets.errors import UserError
from tok_assets.exports.formats import FORMATS
from tok_assets.exports.settings import ExportOptions
from tok_assets.runtime.memory import collect_seldom


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tok-assets", description="Folders of text to exact, current token arrays.")
    parser.add_argument(
        "--config", metavar="FILE", help="the settings (default: $TOK_ASSETS_CONFIG or ./tok-assets.toml)"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, takes_source: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        sub.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help="the settings file")
        sub.set_defaults(source=[])
        if takes_source:
            sub.add_argument(
                "--source",
                metavar="PATH",
                action="append",
                help="one more corpus, remembered once it is built: a folder, file, glob or URL",
            )
        return sub

    def add_corpora(sub: argparse.ArgumentParser, help: str = "default: all") -> None:
        sub.add_argument("corpora", metavar="CORPUS", nargs="*", help=help)

    build = command("build", "build every corpus; the tokenizer and the rank map are refitted if their inputs changed")
    build.add_argument(
        "--sample", metavar="SHARE", type=float, help="try this share of the documents, in the build folder's sample/"
    )
    add_corpora(command("refresh", "bring corpora up to date; ids keep their meaning"))
    inspect = command("inspect", "show what a build would do")
    inspect.add_argument("path", nargs="?", help="a source, or a corpus's name")
    status = command("status", "say what is current or stale, and why")
    status.add_argument("--json", action="store_true", help="for programs")
    show = command("show", "print a document, where it came from, and its tokens")
    show.add_argument("corpus")
    show.add_argument("number", type=int, help="from 0")
    show.add_argument("--all", action="store_true", help="do not cut a long document short")
    search = command("search", "count a phrase in the built corpora, and print its first matches", takes_source=False)
    search.add_argument("phrase", help="plain text, in quotes if it has spaces")
    add_corpora(search)
    search.add_argument("-i", "--ignore-case", action="store_true", help="match upper and lower case alike")
    search.add_argument("--limit", metavar="N", type=int, default=10, help="documents to print (default: 10)")
    report = command("report", "write one HTML page about the built data", takes_source=False)
    report.add_argument("--out", metavar="FILE", required=True, help="the page to write, such as report.html")
    add_corpora(command("verify", "check all outputs against the sources, in full"))
    export = command("export", "write the arrays in a trainer's format")
    export.add_argument("format", choices=FORMATS)
    add_corpora(export)
    export.add_argument("--out", metavar="DIR", required=True, help="the folder to write to")
    for option in dataclasses.fields(ExportOptions):
        choices = typing.get_args(option.type) or None
        flag, text = f"--{option.name.replace('_', '-')}", option.metadata["help"].replace("%", "%%")
        if option.type is bool:
            export.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            parse = option.metadata.get("parse", type(option.default))
            export.add_argument(flag, type=parse, choices=choices, help=text)
    clean = command("clean", "delete the outputs of removed corpora, and unfinished work")
    add_corpora(clean, "delete these, also if their source may only be out of reach")
    command("init", "write commented settings and a workspace.yaml here", takes_source=False)
    ui = command("ui", "start the Dagster UI and its daemon, on loopback", takes_source=False)
    ui.add_argument("--port", type=int, default=3000, help="default: 3000")
    return parser


def run_command(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "corpora") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse takes no more positionals once an option has come between them.
        arguments.corpora += rest
    try:
        return importlib.import_module(f"tok_assets.cli.{arguments.command}").run(arguments) or 0
    except BrokenPipeError:
        return 141  # The reader has gone, as with `| head`.
    except (UserError, OSError) as error:
        print(f"error: {UserError(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Earlier outputs are whole, and the next run resumes.", file=sys.stderr)
        return 130


def prepare_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here multiplies matrices; its threads spin at start.
    collect_seldom()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with suppress(ValueError, OSError):  # An export holds every corpus open, and the usual limit is 1,024 files.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))


def main() -> None:
    prepare_process()
    code = run_command()
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    atexit._run_exitfuncs()
    os._exit(code)  # Everything is closed and synced; taking Dagster's objects apart would add 0.3 s.
