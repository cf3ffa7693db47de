"""The table of formats. Each name is a module here, with a function `write(job)`. All numbers are little-endian.

The command's `--help` reads this table, so a format's module, which needs numpy, is imported only when it is used.
"""

from typing import NamedTuple


class Format(NamedTuple):
    read_in_order: bool = False  # The trainer does not shuffle documents itself.
    needs_validation: bool = False
    uint16_only: bool = False


FORMATS = {
    "megatron": Format(),
    "nanogpt": Format(needs_validation=True, uint16_only=True),
    "llmc": Format(read_in_order=True, needs_validation=True, uint16_only=True),
    "datatrove": Format(read_in_order=True),
    "npy": Format(),
    "examples": Format(),
    "text": Format(),
}
