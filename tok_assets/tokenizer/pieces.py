"""Where a long document can be cut so that its pieces give the ids of the whole.

Whole, a 200 MB document takes gigabytes to encode. Cutting after a newline, or between two CJK letters,
changes ids; cutting between a letter and the space, line end or CJK stop that follows it does not.
"""

import re
from collections.abc import Callable, Iterator

from tok_assets.errors import UserError

MAX_UNCUT_BYTES = 64 << 20
CONTEXT_CHARS = 64  # How much text on each side of a cut is encoded to test it.

_WINDOW_BYTES = 1 << 12
_MARGIN_BYTES = 4 * CONTEXT_CHARS
_CANDIDATE = re.compile(r"(?<=[^\W\d_])(?= [^\W\d_]|\r?\n|[。，、！？])")
_WORD_BORDER = re.compile(rb"[a-z] |[\x80-\xbf] (?=[^\x00-\x20\xc2\xe1-\xe3])")

Read = Callable[[int, int], bytes]  # The document's bytes from a start to a stop.


def find_cut(read: Read, n_bytes: int, near: int, is_safe: Callable[[str, str], bool]) -> int:
    """The first safe cut at or after byte `near`, or the document's end.

    It depends on the text alone, so workers that take neighbouring stretches agree on their border.
    """
    if near <= 0:
        return 0
    for start in range(near, n_bytes, _WINDOW_BYTES):
        if start - near >= MAX_UNCUT_BYTES:
            raise UserError(
                f"A document has over {MAX_UNCUT_BYTES >> 20} MiB of text, after its byte {near:,}, with no safe place "
                "to cut it (a letter, then a space or line end). Split it with `split` or `marker`, or `exclude` it."
            )
        low = max(start - _MARGIN_BYTES, 0)
        window = read(low, min(start + _WINDOW_BYTES + _MARGIN_BYTES, n_bytes))
        if not any(sign in window for sign in (b" ", b"\n", b"\xe3\x80", b"\xef\xbc")):
            continue
        first = _next_character(window, 0)
        text = window[first:].decode(errors="ignore")  # Only a character that the window's end cuts is ignored.
        for match in _CANDIDATE.finditer(text, len(window[first : start - low].decode(errors="ignore"))):
            at = match.start()
            cut = low + first + len(text[:at].encode())
            if cut >= start + _WINDOW_BYTES:
                break
            if cut >= start and is_safe(text[max(at - CONTEXT_CHARS, 0) : at], text[at : at + CONTEXT_CHARS]):
                return cut
    return n_bytes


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
