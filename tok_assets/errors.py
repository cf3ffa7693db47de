"""The errors that a user can act on. Anything else that is raised is a fault of ours."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

_CONTROL_CODES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(Exception):
    """A problem with the input, the settings or the machine. The message names the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())  # Messages quote file names and fields, and end up on terminals.


class Damaged(UserError):
    """Something stored is not as it was written. The next build makes it anew.

    `place` is the file or folder. It tells new damage from damage that a repair did not cure.
    """

    def __init__(self, message: str, place: Path) -> None:
        super().__init__(message, place)
        self.place = place

    def __str__(self) -> str:
        return printable(self.args[0])


def damaged_file(path: Path, fault: str = "does not match its checksums") -> Damaged:
    """`fault` completes a sentence that starts with the path."""
    return Damaged(f"{path} {fault}. Run `tok-assets build` to remake it.", path)


def require(holds: bool, message: str) -> None:
    if not holds:
        raise UserError(message if message.endswith((".", "?")) else f"{message}.")


def raise_all(errors: Iterable[UserError]) -> None:
    """Raise these as one error with a line for each, if there are any."""
    distinct = {str(error): error for error in errors}
    if distinct:
        raise UserError("\n".join(distinct)) if len(distinct) > 1 else distinct.popitem()[1]


def printable(text: str) -> str:
    """`text` with each control code spelled out, except tab and newline."""
    return _CONTROL_CODES.sub(lambda code: ascii(code[0])[1:-1], text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {listing(choices)}." if choices else "There are none."


def listing(words: Iterable[str], most: int = 20) -> str:
    items = list(words)
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
