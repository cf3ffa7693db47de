"""Checks of the arguments that a caller passes."""

from collections.abc import Sequence
from numbers import Integral

from tok_assets.errors import UserError


def at_least(least: int, **arguments: int) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Integral) or value < least:
            raise UserError(f"`{name}` is {value!r}. Make it a whole number, at least {least}.")


def one_of(choices: Sequence[str], **arguments: object) -> None:
    for name, value in arguments.items():
        if value not in choices:
            quoted = [f'"{choice}"' for choice in choices]
            raise UserError(f"`{name}` is {value!r}. Make it {', '.join(quoted[:-1])} or {quoted[-1]}.")
