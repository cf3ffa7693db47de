"""A spec is a tokenizer.json of format 1.0, as a dict. These functions read, build and compile one.

Tokenizers are changed as dicts and not through the library, because version 1.x can only save format 2.0.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from tok_assets.errors import UserError
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.model import LARGE_JSON_BYTES

Spec = dict[str, Any]

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# How byte-level vocabularies spell each byte, in the order of their first 256 ids.
BYTE_LETTERS = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + n) for n, byte in enumerate(_HIDDEN)}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
PREPEND_SPACE = {"type": "Prepend", "prepend": "▁"}  # Llama 2 and Mistral add their prefix space with this normalizer.

_TEXTS = re.compile(rb'\[\s*"')
_parse_shallow = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse_outline(json: bytes, *, is_ours: bool = True) -> Spec:
    """Parse all but a BPE's merges, which take most of the time and memory. They stay a `msgspec.Raw`.

    JSON that we did not write gets its merges respelled as we would write them.
    """
    members = _parse_shallow(json)
    model = _parse_shallow(members["model"])
    merges = model.get("merges")
    spec = {key: None if key == "model" else msgspec.json.decode(raw) for key, raw in members.items()}
    spec["model"] = {
        key: (raw if is_ours else _canonical(raw)) if raw is merges else msgspec.json.decode(raw)
        for key, raw in model.items()
    }
    return spec


def _canonical(json: msgspec.Raw) -> msgspec.Raw:
    """Spell lists of strings as encoding them would, so that a fingerprint does not depend on a file's layout."""
    compact = msgspec.json.format(json, indent=-1)
    escapes = compact.replace(b"\\\\", b"")
    if b"\\u" in escapes or b"\\/" in escapes:
        compact = msgspec.json.encode(msgspec.json.decode(compact))
    return msgspec.Raw(compact)


def compile_spec(spec: Spec) -> Compiled:
    return compile_json(exact_json(spec))


def compile_json(json: bytes) -> Compiled:
    """Encoding and then checking need the same tokenizer, so the last one is kept, unless it is large."""
    return (_compile.__wrapped__ if len(json) > LARGE_JSON_BYTES else _compile)(json)


@functools.lru_cache(maxsize=1)
def _compile(json: bytes) -> Compiled:
    try:
        return Compiled(json)
    except Exception as error:  # The library raises plain exceptions.
        raise UserError(f"The tokenizer is not usable ({error!s:.300}). Check [tokenizer] load.") from None


def exact_json(spec: Spec) -> bytes:
    """Return JSON that encodes a whole text, the same way each time."""
    exact = spec | {"truncation": None, "padding": None}
    if spec["model"].get("dropout") is not None:  # Dropout would give other ids on each run.
        exact["model"] = spec["model"] | {"dropout": None}
    return msgspec.json.encode(exact)


def new_spec(model: Spec, specials: Iterable[str] = (), **components: Spec | None) -> Spec:
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    added = [special_token(token, model["vocab"][token]) for token in specials]
    return {"version": "1.0", **empty, "added_tokens": added, **components, "model": model}


def byte_letters(data: bytes) -> str:
    """Spell bytes as a byte-level vocabulary does."""
    return data.decode("latin-1").translate(BYTE_LETTERS)


def byte_level_bpe(vocab: dict[str, int], merges: Sequence[Sequence[str]], specials: Iterable[str]) -> Spec:
    # Merges as strings open in every version of tokenizers; byte-level tokens hold no space.
    model = {"type": "BPE", "vocab": vocab, "merges": [" ".join(pair) for pair in merges]}
    return new_spec(model, specials, pre_tokenizer=dict(BYTE_LEVEL), decoder=dict(BYTE_LEVEL))


def special_token(token: str, token_id: int) -> Spec:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": token, **flags, "special": True}


def replace_step(kind: str, pattern: str, content: str) -> Spec:
    """Build a normalizer or decoder. `kind` is "String" or "Regex"."""
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def split_step(kind: str, pattern: str, behavior: str = "Isolated") -> Spec:
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": False}


def template(single: Sequence[str | int], pair: Sequence[str | int], tokens: dict[int, str]) -> Spec:
    """Build a post-processor from lists of special ids and the places "A" and "B"."""

    def steps(items: Sequence[str | int]) -> list[Spec]:
        second = items.index("B") if "B" in items else len(items)
        return [
            {"Sequence": {"id": item, "type_id": int(at >= second)}}
            if isinstance(item, str)
            else {"SpecialToken": {"id": tokens[item], "type_id": int(at >= second)}}
            for at, item in enumerate(items)
        ]

    used = [item for item in (*single, *pair) if isinstance(item, int)]
    special = {tokens[item]: {"id": tokens[item], "ids": [item], "tokens": [tokens[item]]} for item in used}
    return {"type": "TemplateProcessing", "single": steps(single), "pair": steps(pair), "special_tokens": special}


def model_type(spec: Spec) -> str:
    """Return "BPE", "Unigram", "WordPiece" or "WordLevel". Older files do not state it."""
    model = spec["model"]
    if "type" in model:
        return model["type"]
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def model_vocabulary(spec: Spec) -> dict[str, int]:
    """Return the id of each of the model's own tokens. A Unigram model lists its tokens in the order of their ids."""
    pieces = spec["model"]["vocab"]
    return {piece: at for at, (piece, _) in enumerate(pieces)} if isinstance(pieces, list) else dict(pieces)


def with_renamed_tokens(spec: Spec, names: dict[str, str]) -> Spec:
    """Return a copy in which these tokens have other spellings and the same ids. Its template is gone."""
    model = dict(spec["model"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(piece, piece): token_id for piece, token_id in model["vocab"].items()}
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    added = [token | {"content": names.get(token["content"], token["content"])} for token in spec["added_tokens"]]
    return spec | {"model": model, "added_tokens": added, "post_processor": None}


def merge_pairs(spec: Spec) -> list[Sequence[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in _merges(spec)]


def merge_results(spec: Spec) -> set[str]:
    merges = _merges(spec)
    if merges and isinstance(merges[0], str):  # The library takes all strings or all pairs.
        return {merge.replace(" ", "") for merge in merges}
    return {left + right for left, right in merges}


def _merges(spec: Spec) -> list[Any]:
    merges = spec["model"]["merges"]
    if not isinstance(merges, msgspec.Raw):
        return merges
    try:
        return msgspec.json.decode(merges, type=list[str] if _TEXTS.match(merges) else list[tuple[str, str]])
    except msgspec.ValidationError as error:  # They are parsed only now, because that takes time.
        raise UserError(f"The tokenizer's merges cannot be read ({error}). Check [tokenizer] load.") from None


def steps_of(component: Spec | None) -> list[Spec]:
    """List the steps of a normalizer or pre-tokenizer, with sequences flattened."""
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component]
    members = component.get("normalizers") or component.get("pretokenizers", [])
    return [step for member in members for step in steps_of(member)]
