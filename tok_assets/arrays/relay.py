"""Passes on, from each batch of a tokens file to the next, the position at which it starts.

The positions go through a file, so that a worker on any machine can look at the last moment.
"""

import os
import struct
from pathlib import Path
from typing import NamedTuple

from tok_assets.runtime.files import descriptor, write_at

_SLOT = struct.Struct("<qq")  # A position and its complement, so an empty or half-written slot is never taken for one.


class Relay(NamedTuple):
    path: Path

    def announce(self, batch: int, first_token: int) -> None:
        with descriptor(self.path, os.O_WRONLY | os.O_CREAT) as fd:
            write_at(fd, _SLOT.pack(first_token, ~first_token), batch * _SLOT.size)

    def start_of(self, batch: int) -> int | None:
        """None while an earlier batch is still being encoded."""
        with descriptor(self.path) as fd:
            slot = os.pread(fd, _SLOT.size, batch * _SLOT.size)
        first_token, complement = _SLOT.unpack(slot.ljust(_SLOT.size, b"\0"))
        return first_token if complement == ~first_token else None
