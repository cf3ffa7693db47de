"""Each segment's report: the problems that its reading met, as JSON Lines in a file beside it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import msgspec

from tok_assets.errors import printable
from tok_assets.sources.problems import Problem


@contextmanager
def reporting(segment: Path) -> Iterator[Callable[[Problem], None]]:
    """A function that writes each problem as it comes. There can be millions, and usually there is none and no file."""
    file: IO[bytes] | None = None

    def report(problem: Problem) -> None:
        nonlocal file
        file = file or stack.enter_context(segment.with_suffix(".report").open("wb"))
        file.write(msgspec.json.encode(made_printable(problem)) + b"\n")

    with ExitStack() as stack:
        yield report


def read_report(segment: Path, first_line: int) -> Iterator[Problem]:
    if (path := segment.with_suffix(".report")).exists():
        with path.open("rb") as lines:
            yield from (moved(msgspec.json.decode(line, type=Problem), first_line) for line in lines)


def made_printable(problem: Problem) -> Problem:
    return Problem(printable(problem.file), problem.line, printable(problem.cause), printable(problem.fix))


def moved(problem: Problem, first_line: int) -> Problem:
    """A slice counts lines from its own start. This gives its problem the line in the whole file."""
    return msgspec.structs.replace(problem, line=problem.line + first_line) if problem.line else problem
