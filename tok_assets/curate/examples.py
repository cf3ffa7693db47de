"""A few of the documents that each rule drops. They are stored with the selection, so a report need not find them."""

import itertools
import re
from collections.abc import Sequence

import msgspec

from tok_assets.corpus.model import Corpus
from tok_assets.curate.selection import Verdict
from tok_assets.errors import printable
from tok_assets.ranges import offsets
from tok_assets.sources.conversations import words_of

N_EXAMPLES = 3  # Each rule shows this many.
EXCERPT_CHARACTERS = 400
LEAD_CHARACTERS = 60  # This much is shown before the words that a long document shares with its match.
LOOK_BYTES = 1 << 20  # Those words are looked for this far.


class Excerpt(msgspec.Struct):
    corpus: str
    place: str  # The file and the line.
    text: str


class Example(msgspec.Struct):
    rule: str
    dropped: Excerpt
    match: Excerpt | None


def examples_of(verdicts: Sequence[Verdict]) -> list[Example]:
    """For each rule, documents spread evenly over those that it drops."""
    examples = []
    for rule, corpus, drops in (verdict for verdict in verdicts if len(verdict.drops.numbers)):
        starts = offsets([each.n_docs for each in drops.among])
        for at in sorted({step * len(drops.numbers) // N_EXAMPLES for step in range(N_EXAMPLES)}):
            match = None
            if drops.matches is not None:
                owner = int(starts.searchsorted(drops.matches[at], "right")) - 1
                match = _excerpt(drops.among[owner], int(drops.matches[at] - starts[owner]), "")
            examples.append(Example(rule, _excerpt(corpus, int(drops.numbers[at]), match.text if match else ""), match))
    return examples


def _excerpt(corpus: Corpus, number: int, beside: str) -> Excerpt:
    text, file, line = corpus.document(number, None if corpus.holds_conversations else LOOK_BYTES)
    text = words_of(text.encode()).decode()
    start = max(_first_shared_words(text, beside) - LEAD_CHARACTERS, 0)
    stop = start + EXCERPT_CHARACTERS
    shown = "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))
    return Excerpt(corpus.name, printable(f"{file}:{line}"), printable(shown))


def _first_shared_words(text: str, other: str) -> int:
    """Where `text` has the earliest run of five words of `other`, or 0. A test question can lie deep in a page."""
    words = re.findall(r"\w+", other)
    for at in itertools.islice(range(0, max(len(words) - 4, bool(words)), 5), 4):
        if found := re.search(r"\W+".join(words[at : at + 5]), text, re.IGNORECASE):
            return found.start()
    return 0
