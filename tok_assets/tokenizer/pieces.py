"""Finds where a long document can be cut so that its pieces give the ids of the whole.

Encoded whole, a 200 MB document takes gigabytes. A cut after a line end, or between two CJK letters, changes ids. A cut
at the end of a word does not, with most tokenizers. Each cut is tested on the text around it before it is used.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tok_assets.errors import UserError

MAX_UNCUT_BYTES = 64 << 20
CONTEXT_CHARS = 64  # How much text on each side of a cut is encoded to test it.

_FIRST_WINDOW_BYTES = 1 << 12
_LAST_WINDOW_BYTES = 1 << 18
_MARGIN_BYTES = 4 * CONTEXT_CHARS
_AFTER_LETTER = re.compile(r"(?<=[^\W\d_])(?= [^\W\d_]|\r?\n|[。，、！？])")
_BEFORE_SPACE = re.compile(r"(?<=[^\W_]|[!-~])(?=[ \t\r\n])|" + _AFTER_LETTER.pattern)
_AFTER_NUMBER = re.compile(r"(?<=[0-9])(?=[,;])|" + _BEFORE_SPACE.pattern)
_WORD_BORDER = re.compile(rb"[a-z] |[\x80-\xbf] (?=[^\x00-\x20\xc2\xe1-\xe3])")

Read = Callable[[int, int], bytes]  # Returns the document's bytes from a start to a stop.


class Cutter(NamedTuple):
    """Finds the cuts of one document. They depend on its text alone, so that workers agree on them."""

    read: Read
    n_bytes: int
    is_safe: Callable[[str, str], bool]  # Tests a cut, given the text before it and the text after it.
    # A Unigram model weighs a whole word at once, so no test of the text nearby can allow a cut inside a word.
    is_unigram: Callable[[], bool]

    def border(self, near: int) -> int:
        """Return the border between two parts of this document, at or soon after byte `near`.

        Stored parts are reused by their position, so their borders must never move. Files of release 0.1.0 have them
        only after letters, so such a cut wins whenever there is one within reach.
        """
        if near <= 0:
            return 0
        cut = self._search(_AFTER_LETTER, near, near + MAX_UNCUT_BYTES)
        return self.next_cut(near, self.n_bytes) if cut is None else cut

    def next_cut(self, near: int, stop: int) -> int:
        """Return a safe cut soon after byte `near`, or `stop` if there is none before that."""
        cut = self._search(_AFTER_LETTER, near, min(near + _FIRST_WINDOW_BYTES, stop))
        if cut is None and near < stop:
            pattern = _BEFORE_SPACE if self.is_unigram() else _AFTER_NUMBER
            cut = self._search(pattern, near, min(near + MAX_UNCUT_BYTES, stop))
        if cut is None and near + MAX_UNCUT_BYTES < stop:
            raise UserError(
                f"A document has over {MAX_UNCUT_BYTES >> 20} MiB of text, after its byte {near:,}, with no safe place "
                "to cut it, such as the end of a word or number. Split it with `split` or `marker`, or `exclude` it."
            )
        return stop if cut is None else min(cut, stop)

    def _search(self, pattern: re.Pattern[str], start: int, limit: int) -> int | None:
        """Return the first safe match from `start` to `limit`. The document's end counts as one."""
        size = _FIRST_WINDOW_BYTES
        while start < min(limit, self.n_bytes):
            low, stop = max(start - _MARGIN_BYTES, 0), min(start + size, limit)
            window = self.read(low, min(stop + _MARGIN_BYTES, self.n_bytes))
            if _may_match(pattern, window):
                first = _next_character(window, 0)
                text = window[first:].decode(errors="ignore")  # This ignores only a character that the window cuts.
                for match in pattern.finditer(text, len(window[first : start - low].decode(errors="ignore"))):
                    at = match.start()
                    cut = low + first + len(text[:at].encode())
                    if cut >= stop:
                        break
                    before, after = text[max(at - CONTEXT_CHARS, 0) : at], text[at : at + CONTEXT_CHARS]
                    if cut >= start and self.is_safe(before, after):
                        return cut
            start, size = stop, min(2 * size, _LAST_WINDOW_BYTES)
        return self.n_bytes if limit >= self.n_bytes else None


def _may_match(pattern: re.Pattern[str], window: bytes) -> bool:
    """Rule out text without cuts far sooner than the pattern can."""
    view = np.frombuffer(window, np.uint8)
    before, after = view[:-1], view[1:]
    may_follow = (after <= ord(" ")) | (after == 0xE3) | (after == 0xEF)  # The CJK stops start with these two.
    if pattern is _AFTER_LETTER:
        return bool((may_follow & (((before | 32) - ord("a") < 26) | (before > 127))).any())
    return bool(may_follow.any()) or b"," in window or b";" in window


def whole_characters(read: Read, n_bytes: int, start: int, stop: int) -> bytes:
    """Return the characters that begin in this range of bytes."""
    data = read(start, min(stop + 3, n_bytes))
    return data[_next_character(data, 0) : _next_character(data, stop - start)]


def letter_before(read: Read, cut: int) -> str:
    return read(max(cut - 4, 0), cut).decode(errors="ignore")[-1:]


def word_borders(text: bytes, step: int) -> Iterator[int]:
    """The ends of pieces of about `step` bytes, each where a byte-level BPE ends a word anyway."""
    at = 0
    while at + step < len(text) and (match := _WORD_BORDER.search(text, at + step)):
        at = match.start() + 1
        yield at
    yield len(text)


def _next_character(data: bytes, at: int) -> int:
    while at < len(data) and 0x80 <= data[at] < 0xC0:
        at += 1
    return at
