"""How `inspect` and `show` print a conversation."""

import itertools
from collections.abc import Iterable

from tok_assets.cli.terminal import has_colour
from tok_assets.errors import printable

OPEN, CLOSE = "⟦", "⟧"
LEGEND = f"{OPEN}learned{CLOSE}"


def marked(pieces: Iterable[tuple[str, bool]]) -> str:
    """Join texts, with brackets around those that are learned. On a terminal they are green too."""
    runs = []
    for is_learned, run in itertools.groupby((piece for piece in pieces if piece[0]), key=lambda piece: piece[1]):
        text = printable("".join(piece for piece, _ in run)).replace(OPEN, "\\u27e6").replace(CLOSE, "\\u27e7")
        text = f"{OPEN}{text}{CLOSE}" if is_learned else text
        runs.append(f"\x1b[32m{text}\x1b[0m" if is_learned and has_colour() else text)
    return "".join(runs)
