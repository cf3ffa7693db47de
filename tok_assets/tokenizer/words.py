"""Count the words of a training sample, as GPT-2's pattern divides them.

gigatoken counts faster than ffbpe does, but knows only this pattern. Without it, a training takes a fifth longer.
"""

import io
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gigatoken.gigatoken_rs import pretokenized_counts

from tok_assets.runtime.files import descriptor

CALL_BYTES = 320 << 20  # Holds the default sample. Adding up several calls' counts takes a third as long again.
_BETWEEN_TEXTS = b"\xff"  # No UTF-8 text has this byte.
_STANDARD_ERROR = threading.Lock()  # If two threads redirected it at once, it could stay redirected.


def count_words(texts: Iterable[bytes]) -> list[tuple[str, int]]:
    counts: list[tuple[bytes, int]] = []
    for joined in _joined(texts):
        with _STANDARD_ERROR, _quiet():
            found = pretokenized_counts(joined, _BETWEEN_TEXTS)
        counts = [*(Counter(dict(counts)) + Counter(dict(found))).items()] if counts else found
    return [(word.decode(), count) for word, count in counts]


def _joined(texts: Iterable[bytes]) -> Iterator[bytes]:
    buffer = io.BytesIO()
    for text in texts:
        buffer.writelines((text, _BETWEEN_TEXTS))
        if buffer.tell() > CALL_BYTES:
            yield buffer.getvalue()
            buffer = io.BytesIO()
    yield buffer.getvalue()


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the timings that gigatoken prints. It holds the GIL meanwhile, so no other thread's output is lost."""
    kept = os.dup(2)
    try:
        with descriptor(os.devnull, os.O_WRONLY) as nowhere:
            os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
