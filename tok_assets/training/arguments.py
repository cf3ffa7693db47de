"""Checks of the numbers that a caller passes."""

from numbers import Integral

from tok_assets.errors import UserError


def at_least(least: int, **arguments: int) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Integral) or value < least:
            raise UserError(f"`{name}` is {value!r}. Make it a whole number, at least {least}.")
