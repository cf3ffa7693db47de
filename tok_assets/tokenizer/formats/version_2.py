"""Rewrite a format-2.0 tokenizer.json, which only tokenizers 1.x opens, as the 1.0 that every library opens."""

import re
from pathlib import Path
from typing import Any

from tok_assets.errors import UserError
from tok_assets.runtime.tokenizers_library import IS_1X
from tok_assets.tokenizer.patterns import NAMED
from tok_assets.tokenizer.spec import BYTE_LEVEL, Spec, compile_spec, steps_of, template

# What fancy-regex and format 1.0's Oniguruma read differently: `{1,3}+`, line anchors, word classes and flags.
_DIALECT = re.compile(r"\{[\d,]+\}\+|(?<![\[\\])\^|(?<!\\)\$|\\[wWbB<>]|\(\?[a-z-]*[ms]")
_PROBES = ["It's  2,048 km\n\n\tto Señor  Núñez. ", " 雨が降る。 🌧 ﬁn", "a"]


def to_version_1(new: Spec, path: Path) -> Spec:
    if not IS_1X:  # Only 1.x can check that the rewritten file gives the same ids.
        raise UserError(
            f"{path} is in format 2.0, which the installed tokenizers cannot open. Load the file or hub name that it "
            "was made from, or convert it beside tokenizers 1.x: `tok_assets.load_tokenizer(PATH).save(NEW_PATH)`."
        )
    try:
        old = _rewrite(_plain_patterns(new))
        ids = [[*map(compile_spec(spec).encode_with_template, _PROBES)] for spec in (old, new)]
        if ids[0] == ids[1]:
            return old
    except Exception:  # The library raises plain exceptions; the advice is the same.
        pass
    raise UserError(
        f"{path} is in format 2.0 and has no equal in format 1.0, which transformers needs. "
        "Load the file or hub name that it was made from."
    )


def _rewrite(spec: Spec) -> Spec:
    spec.pop("role_to_token", None)
    pieces = spec.pop("piece_normalizer", None) or {"type": None}
    steps = [
        {"behavior": "Isolated", "invert": False} | step if step["type"] == "Split" else step
        for step in steps_of(spec.get("pre_tokenizer"))
    ]
    if spec["model"].pop("byte_level", False):
        has_words = bool(steps) and steps[-1].get("pattern") == {"Regex": NAMED["gpt2"]}
        level = BYTE_LEVEL | {"use_regex": has_words, "add_prefix_space": pieces["type"] == "PrefixSpace"}
        steps = [*(steps[:-1] if has_words else steps), level]
        if (spec.get("decoder") or {}).get("type") == "ByteLevel":
            spec["decoder"] = dict(BYTE_LEVEL)
    if pieces["type"] == "Metaspace":
        rest = [step for step in steps if step.get("pattern") != {"String": pieces["replacement"]}]
        metaspace = {"type": "Metaspace", "replacement": pieces["replacement"], "prepend_scheme": pieces["prepend"]}
        words = [{"type": "WhitespaceSplit"}] if pieces["whitespace_match"] == "any_unicode" else []
        steps = [*words, metaspace | {"split": rest != steps}, *rest]
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps} if len(steps) > 1 else next(iter(steps), None)
    if processor := spec.get("post_processor"):
        single, pair = (
            [x for step in processor[key] for x in step.get("ids", step.get("seq"))] for key in ("single", "pair")
        )
        tokens = {token["id"]: token["content"] for token in spec["added_tokens"]}
        spec["post_processor"] = template(single, pair, tokens)
    for token in spec["added_tokens"]:
        token.pop("control", None)
    return spec | {"version": "1.0", "truncation": None, "padding": None}


def _plain_patterns(value: Any) -> Any:
    """Return a deep copy in which each regular expression is a string."""
    if isinstance(value, list):
        return [_plain_patterns(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("Regex"), dict):
        pattern = value["Regex"]["pattern"]
        if value["Regex"].get("syntax") != "oniguruma" and _DIALECT.search(pattern):
            raise ValueError(pattern)
        return {"Regex": pattern}
    return {key: _plain_patterns(item) for key, item in value.items()}
