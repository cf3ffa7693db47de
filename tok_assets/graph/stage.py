"""What a row of the table of stages declares."""

import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tok_assets.settings import Settings

if TYPE_CHECKING:
    from tok_assets.graph.run import Run
    from tok_assets.graph.store import Store

Value = TypeVar("Value")

SHARED = ""  # Stands for the corpus's name wherever a stage is not partitioned.


class Markdown(str):
    """A fact that the UI renders. Any other string is shown as plain text."""

    @classmethod
    def of_table(cls, lines: list[str]) -> "Markdown":
        return cls(textwrap.indent("\n".join(lines), "    "))  # In a code block, no name acts as markup.


@dataclass(frozen=True)
class Check(Generic[Value]):
    """The function gives the check its name and description. It returns the fault that it finds, or None."""

    find_fault: Callable[["Run", str, Value], str | None]
    is_blocking: bool = False

    @property
    def name(self) -> str:
        return self.find_fault.__name__


@dataclass(frozen=True)
class Output(Generic[Value]):
    """What a stage gives for one corpus, or for all if it is shared."""

    stage: "Stage[Value]"
    name: str
    value: Value
    is_draft: bool = False  # A draft was made in this run, and lies in work files until it is published.
    seconds: float = 0.0
    reused_share: float = 1.0


class Stage(Generic[Value]):
    """One stage. Its docstring describes the asset, and `name` in its methods is a corpus's name or `SHARED`."""

    name: str
    inputs: tuple[str, ...] = ()
    checks: tuple[Check[Value], ...] = ()
    kinds: tuple[str, ...] = ("numpy", "hdf5")  # The badges in the UI.
    is_enabled = True
    is_partitioned = True
    is_fit = False  # A fit gives ids their meaning, so only a build may change it.
    is_implied = False  # If true, selecting a stage that reads this one selects this one too.
    works_ahead = True  # False if it needs its inputs at their published paths.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def corpora(self, run: "Run") -> list[str]:
        """The corpora that a shared stage is made from."""
        return list(run.sources)

    def brings_along(self, run: "Run", names: Collection[str]) -> list[str]:
        """The corpora whose output here can change when these corpora do. A run keeps them up to date as well."""
        return []

    def settings_version(self) -> str:
        """A fingerprint of a shared stage's settings. Dagster shows the asset as unsynced once it changes."""
        return "1"

    def fingerprint(self, run: "Run", name: str) -> str:
        """The fingerprint of the output that today's inputs and settings would give. It does no work."""
        raise NotImplementedError

    def is_current(self, run: "Run", name: str, stored: Value) -> bool:
        return self.version(stored) == self.fingerprint(run, name)

    def why_stale(self, run: "Run", name: str, stored: Value) -> str:
        return f"made from an earlier {' or '.join(self.inputs).replace('_', ' ')}"

    def why_not_kept(self, run: "Run", stored: Value | None) -> str | None:
        """Why a refresh cannot go on with this stored fit, if it cannot."""
        return None if stored else "missing or damaged"

    def prepare(self, run: "Run") -> None:
        """Get ready for the work while its inputs are still being made."""

    def work(self, run: "Run", name: str) -> tuple[Value, float]:
        """Make a draft, and return it with the share of it that was reused. No output changes."""
        raise NotImplementedError

    def publish(self, run: "Run", name: str, draft: Value) -> Value:
        """Put a draft in its place, whole or not at all, and return it as it is stored."""
        raise NotImplementedError

    def tidy(self, run: "Run") -> None:
        """Called once in a build, before any of this stage's outputs is published."""

    def load(self, store: "Store", name: str) -> Value | None:
        """The stored output, or None if it is absent or damaged."""
        raise NotImplementedError

    def path(self, store: "Store", name: str) -> Path:
        raise NotImplementedError

    def remove(self, store: "Store", name: str) -> None:
        store.remove(self.path(store, name))

    def version(self, value: Any) -> str:
        """A fingerprint of the output's content. It is Dagster's data version."""
        return value.fingerprint

    def verify(self, run: "Run", name: str) -> None:
        """Check the stored output in full, and raise at its first fault. All outputs are known to be current."""

    def facts(self, run: "Run", name: str, value: Value) -> dict[str, object]:
        """What the UI shows of the output."""
        return {}

    def totals(self, run: "Run") -> dict[str, object]:
        """Facts about all corpora. They go with a run's last output here, which the asset's overview shows."""
        return {}

    def summary(self, run: "Run", name: str, value: Value) -> list[str]:
        """The lines that the command prints about the output, below its table."""
        return []

    def for_users(self, value: Value) -> object:
        """What a team's own asset receives as this input."""
        return value
