"""How far a run has come, for whoever shows it: a terminal, Dagster's log, or nobody."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

Advance = Callable[[int], None]


@dataclass
class Stage:
    label: str
    total_bytes: int = 0
    done_bytes: int = 0
    started: float = field(default_factory=time.monotonic)

    def describe(self) -> str:
        rate = self.done_bytes / max(time.monotonic() - self.started, 1e-6)
        left = f", {(self.total_bytes - self.done_bytes) / rate:.0f} s left" if rate else ""
        done = f"{human_bytes(self.done_bytes)} of {human_bytes(self.total_bytes)}"
        return f"{self.label}: {done}, {human_bytes(rate)}/s{left}"


class Progress:
    """Sums the work of all corpora by stage, and passes each change and each notice to its listeners."""

    def __init__(self) -> None:
        self.on_change: list[Callable[[Stage], None]] = []
        self.on_notice: list[Callable[[str], None]] = []
        self._stages: dict[str, Stage] = {}
        self._lock = threading.Lock()

    def expect(self, label: str, n_bytes: int) -> Advance:
        """Announce work, and return the function that reports how many more of its bytes are done."""

        def advance(done_bytes: int, more_bytes: int = 0) -> None:
            with self._lock:
                stage = self._stages.setdefault(label, Stage(label))
                stage.total_bytes += more_bytes
                stage.done_bytes += done_bytes
                for listener in self.on_change:
                    listener(stage)

        if n_bytes:
            advance(0, n_bytes)
        return advance if n_bytes else lambda _: None

    def notice(self, message: str) -> None:
        for listener in self.on_notice:
            listener(message)


def as_lines(write: Callable[[str], object], every_seconds: float = 2.0) -> Callable[[Stage], None]:
    """A listener for logs: one line when a stage first moves, then one every few seconds."""
    last: dict[str, float] = {}

    def listener(stage: Stage) -> None:
        if stage.done_bytes and time.monotonic() - last.get(stage.label, -every_seconds) >= every_seconds:
            last[stage.label] = time.monotonic()
            write(stage.describe())

    return listener


def human_bytes(n_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:.3g} TB"
