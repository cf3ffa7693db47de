"""What a rule is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tok_assets.corpus.model import Corpus
from tok_assets.curate.settings import CurateSettings
from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.sources.discovery import Source
from tok_assets.sources.settings import ReadSettings


class Drops(NamedTuple):
    """The documents that one rule leaves out of one corpus."""

    numbers: Int64s  # The documents' numbers in the corpus that the rule was given, in rising order.
    matches: Int64s | None = None  # The document that each one repeats, numbered through all corpora of `among`.
    among: Sequence[Corpus] = ()
    n_spared: int = 0  # How many documents matched but are kept.


@dataclass(frozen=True)
class Context:
    settings: CurateSettings
    sources: dict[str, Source]
    held_out: list[Corpus]  # These are not curated, so that a held-out corpus's own filter hides no document.
    caches: Path
    scratch: Path
    pool: Pool
    progress: Progress
    once: Callable[[Any, Callable[[], Any]], Any] = field(repr=False)  # It shares work among the corpora of a run.


class Rule(NamedTuple):
    """A rule that takes one corpus at a time."""

    name: str
    applies: Callable[[ReadSettings, CurateSettings], object]
    find: Callable[[Corpus, Context], Drops]
    needs_held_out: bool = False  # Such a rule leaves held-out corpora themselves alone.


class SharedRule(NamedTuple):
    """A rule that takes all training corpora at once, with the preferred ones first."""

    name: str
    applies: Callable[[CurateSettings], object]
    find: Callable[[list[Corpus], Context], list[Drops]]


def by_corpus(corpora: list[Corpus], numbers: Int64s, matches: Int64s) -> list[Drops]:
    """Divide rising numbers that count through all the corpora."""
    starts = offsets([corpus.n_docs for corpus in corpora])
    cuts = numbers.searchsorted(starts)
    return [
        Drops(numbers[low:high] - start, matches[low:high], corpora)
        for start, low, high in zip(starts, cuts, cuts[1:], strict=False)
    ]
