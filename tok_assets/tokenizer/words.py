"""Count the words of a training sample, as a byte-level BPE divides them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gigatoken.gigatoken_rs import pretokenized_counts

from tok_assets.files import descriptor
from tok_assets.pool import batched

_BETWEEN_TEXTS = b"\xff"  # No UTF-8 text has this byte.


def count_words(texts: Iterable[bytes]) -> list[tuple[str, int]]:
    """With gigatoken in place of ffbpe's own counter, a training takes about a tenth less time."""
    counts: dict[bytes, int] = {}
    for batch in batched(texts, lambda text: len(text) + 64, 32 << 20):
        with _quiet():
            found = pretokenized_counts(_BETWEEN_TEXTS.join(batch), _BETWEEN_TEXTS)
        for word, count in found:
            counts[word] = counts.get(word, 0) + count
    emptied = (counts.popitem() for _ in range(len(counts)))  # So that the words are never held twice.
    return [(word.decode(), count) for word, count in emptied]


@contextmanager
def _quiet() -> Iterator[None]:
    """The library prints its timings. It holds the interpreter meanwhile, so no other thread's output is lost."""
    kept = os.dup(2)
    try:
        with descriptor(os.devnull, os.O_WRONLY) as nowhere:
            os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
