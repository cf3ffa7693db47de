"""Output for people: progress, tables and messages. Text from a corpus never acts as markup or a control code."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tok_assets.errors import printable
from tok_assets.exports.report import columns
from tok_assets.runtime.progress import Activity, Progress, as_lines


def say(message: str = "") -> None:
    print(printable(message), flush=True)


def warn(message: str) -> None:
    sys.stderr.write(f"{printable(message)}\n")


def has_colour() -> bool:
    return not os.environ.get("NO_COLOR") and (sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR")))


def short(path: str | Path) -> str:
    """A path, or a line with paths, with those inside the current folder made relative."""
    return re.sub(rf"(?<!\S){re.escape(os.getcwd() + os.sep)}", "", str(path))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    for line in columns(rows, right):
        say(line)


@contextmanager
def showing(progress: Progress) -> Iterator[None]:
    """Show progress and notices on standard error: bars on a terminal, and plain lines elsewhere."""
    if not sys.stderr.isatty():
        progress.on_change.append(as_lines(warn))
        progress.on_notice.append(warn)
        yield
        return

    from rich import console  # fmt: skip
    from rich import progress as rich

    layout = (
        rich.TextColumn("{task.description:9}"),
        rich.BarColumn(),
        rich.DownloadColumn(),
        rich.TransferSpeedColumn(),
        rich.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
    )
    bars = rich.Progress(*layout, console=console.Console(stderr=True), refresh_per_second=5)
    tasks: dict[str, rich.TaskID] = {}

    def update(activity: Activity) -> None:
        if activity.label not in tasks:
            tasks[activity.label] = bars.add_task(activity.label, total=activity.total_bytes)
        bars.update(tasks[activity.label], total=activity.total_bytes, completed=activity.done_bytes)

    progress.on_change.append(update)
    progress.on_notice.append(lambda notice: bars.console.out(printable(notice), highlight=False))
    with bars:
        yield
