"""How far a run has come, for whoever shows it: a terminal, Dagster's log, or nobody."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

Advance = Callable[[int], None]


@dataclass
class Activity:
    label: str
    total_bytes: int = 0
    done_bytes: int = 0
    # The time and `done_bytes` of the first report. The rate counts from then, which leaves start-up out.
    first_report: tuple[float, int] | None = None

    def describe(self) -> str:
        done = f"{self.label}: {human_bytes(self.done_bytes)} of {human_bytes(self.total_bytes)}"
        if self.first_report is None or (seconds := time.monotonic() - self.first_report[0]) < 1:
            return done
        rate = (self.done_bytes - self.first_report[1]) / seconds
        left = f", {(self.total_bytes - self.done_bytes) / rate:.0f} s left" if rate else ""
        return f"{done}, {human_bytes(rate)}/s{left}"


class Progress:
    """Sums the work of all corpora by activity, and passes each change and each notice to its listeners."""

    def __init__(self) -> None:
        self.on_change: list[Callable[[Activity], None]] = []
        self.on_notice: list[Callable[[str], None]] = []
        self._activities: dict[str, Activity] = {}
        self._lock = threading.Lock()

    def expect(self, label: str, n_bytes: int) -> Advance:
        """Announce work, and return the function that reports how many more of its bytes are done."""

        def advance(done_bytes: int, more_bytes: int = 0) -> None:
            with self._lock:
                activity = self._activities.setdefault(label, Activity(label))
                activity.total_bytes += more_bytes
                activity.done_bytes += done_bytes
                if done_bytes and not activity.first_report:
                    activity.first_report = time.monotonic(), activity.done_bytes
                for listener in self.on_change:
                    listener(activity)

        if n_bytes:
            advance(0, n_bytes)
        return advance if n_bytes else lambda _: None

    def notice(self, message: str) -> None:
        for listener in self.on_notice:
            listener(message)


def as_lines(write: Callable[[str], object], every_seconds: float = 2.0) -> Callable[[Activity], None]:
    """A listener for logs: one line when an activity first moves, then one every few seconds."""
    last: dict[str, float] = {}

    def listener(activity: Activity) -> None:
        if activity.done_bytes and time.monotonic() - last.get(activity.label, -every_seconds) >= every_seconds:
            last[activity.label] = time.monotonic()
            write(activity.describe())

    return listener


def human_bytes(n_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:.3g} TB"
