"""Short, stable names for content and settings."""

import msgspec
import xxhash


def fingerprint(*values: object) -> str:
    """XXH3-128 of plain values and dataclasses, the same on every machine."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(values, order="deterministic"))
