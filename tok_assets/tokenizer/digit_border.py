"""A cheaper border between short documents, for the fast lane.

gigatoken starts afresh after each added token, which takes as long as encoding a line. But under GPT-2's pattern a
digit between two characters that are not digits is a word of its own, and leaves their words as the end of a text
would, unless a space comes before it. So wherever that holds, a rare digit stands in for the border.
"""

import numpy as np

from tok_assets.hdf5.layout import Int64s
from tok_assets.sources.documents import BORDER
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec

DIGIT = "\N{SAURASHTRA DIGIT ZERO}".encode()  # As long as the border.
NEIGHBOURS = "A8C0-A8FF"  # They share its first two bytes, which get a merge, so text that has one needs the reference.
N_IDS = 2
SHORT_BYTES = 1 << 10  # For longer documents, the copy would cost more than it saves.

_MAY_FOLLOW = np.array([byte < 128 and not chr(byte).isdigit() for byte in range(256)])
_MAY_PRECEDE = _MAY_FOLLOW & (np.arange(256) > ord(" "))


def with_digit_token(model: Spec, first_id: int) -> Spec | None:
    """The model with two last merges that make the digit one token. None if its own tokens are in their way."""
    first, second, third = (BYTE_LETTERS[byte] for byte in DIGIT)
    start, whole = first + second, first + second + third
    if any(token in model["vocab"] for token in (start, second + third, whole)):
        return None
    pairs = [[first, second], [start, third]]
    is_spelled = any(isinstance(merge, str) for merge in model["merges"][:1])
    merges = [*model["merges"], *(map(" ".join, pairs) if is_spelled else pairs)]
    return model | {"vocab": model["vocab"] | {start: first_id, whole: first_id + 1}, "merges": merges}


def with_digits(data: bytes, borders: Int64s) -> bytes:
    """`data` with the digit in place of each border, at these offsets, that it can stand in for."""
    view = np.frombuffer(data, np.uint8).copy()
    before, after = view.take(borders - 1), view.take(borders + len(BORDER), mode="clip")
    chosen = borders[_MAY_PRECEDE.take(before) & _MAY_FOLLOW.take(after)]
    for offset, byte in enumerate(DIGIT):
        view[offset:][chosen] = byte
    return view.tobytes()
