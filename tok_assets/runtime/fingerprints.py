"""Short, stable names for content and settings."""

import dataclasses
from typing import Any

import msgspec
import xxhash


def fingerprint(*values: object) -> str:
    """XXH3-128 of plain values and dataclasses, the same on every machine."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(values, order="deterministic"))


def non_default(settings: Any, *, but: tuple[str, ...] = ()) -> dict[str, object]:
    """The keys of a table of settings that differ from their defaults, except for those named in `but`.

    Fingerprints cover these alone, so that a release with one more setting leaves every build folder current.
    """
    values = {key.name: (getattr(settings, key.name), key.default) for key in dataclasses.fields(settings)}
    return {
        name: non_default(value) if dataclasses.is_dataclass(value) else value
        for name, (value, default) in values.items()
        if value != default and name not in but
    }
