"""Parses a tokenizer's JSON except for its largest tables, which the engines pass on as they are.

Llama 3's merges would be 840,000 Python objects and 60 MB in each process.
"""

import msgspec

from tok_assets.tokenizer.spec import Spec

_Fields = dict[str, msgspec.Raw]


def outline(json: bytes, unparsed: tuple[str, ...] = ("merges",)) -> Spec:
    """The model's keys that `unparsed` names stay `msgspec.Raw`. Encoding the result gives the same JSON again."""
    fields = msgspec.json.decode(json, type=_Fields)
    model = msgspec.json.decode(fields["model"], type=_Fields)
    parsed = {key: raw if key in unparsed else msgspec.json.decode(raw) for key, raw in model.items()}
    return {key: parsed if key == "model" else msgspec.json.decode(raw) for key, raw in fields.items()}


def with_merges(spec: Spec) -> Spec:
    """Parse the merges of an outline too."""
    merges = spec["model"]["merges"]
    return spec | {"model": spec["model"] | {"merges": msgspec.json.decode(merges)}}


def is_special(token: Spec, separator: int) -> bool:
    """The separator counts as a special token, whatever the JSON says of it."""
    return bool(token.get("special")) or token["id"] == separator
