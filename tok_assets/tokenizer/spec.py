"""The tokenizer JSON as a dict. tokenizers 1.x can only save format 2.0, so the dict is the source of truth."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from tok_assets.errors import UserError
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.model import LARGE_JSON_BYTES
from tok_assets.tokenizer.settings import TokenizerSettings

Spec = dict[str, Any]

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# How byte-level vocabularies spell each byte, in the order of their first 256 ids.
BYTE_LETTERS = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + n) for n, byte in enumerate(_HIDDEN)}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_PREFIX_SPACE = {"type": "Prepend", "prepend": "▁"}  # Llama 2 and Mistral have theirs as a normalizer.


def parse_spec(json: bytes) -> Spec:
    return msgspec.json.decode(json)


def compile_spec(spec: Spec) -> Compiled:
    return compile_json(exact_json(spec))


def compile_json(json: bytes) -> Compiled:
    """Loading a tokenizer and then checking with it need the same one, so the last is kept unless it is large."""
    return (_compile.__wrapped__ if len(json) > LARGE_JSON_BYTES else _compile)(json)


@functools.lru_cache(maxsize=1)
def _compile(json: bytes) -> Compiled:
    return Compiled(json)


def exact_json(spec: Spec) -> bytes:
    exact = spec | {"truncation": None, "padding": None}
    if spec["model"].get("dropout") is not None:  # Dropout would give other ids on each run.
        exact["model"] = spec["model"] | {"dropout": None}
    return msgspec.json.encode(exact)


def new_spec(model: Spec, specials: Iterable[str] = (), **components: Spec | None) -> Spec:
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    added = [special_token(token, model["vocab"][token]) for token in specials]
    return {"version": "1.0", **empty, "added_tokens": added, **components, "model": model}


def byte_level_bpe(vocab: dict[str, int], merges: Sequence[Sequence[str]], specials: Iterable[str]) -> Spec:
    # Merges as strings open in every version of tokenizers; byte-level tokens hold no space.
    model = {"type": "BPE", "vocab": vocab, "merges": [" ".join(pair) for pair in merges]}
    return new_spec(model, specials, pre_tokenizer=dict(BYTE_LEVEL), decoder=dict(BYTE_LEVEL))


def special_token(token: str, token_id: int) -> Spec:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": token, **flags, "special": True}


def template(single: Sequence[str | int], pair: Sequence[str | int], tokens: dict[int, str]) -> Spec:
    """A post-processor from lists of special ids and the places "A" and "B"."""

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
    """Older files leave the type out."""
    model = spec["model"]
    if "type" in model:
        return model["type"]
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def merge_pairs(spec: Spec) -> list[Sequence[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in spec["model"]["merges"]]


def merge_results(spec: Spec) -> set[str]:
    merges = spec["model"]["merges"]
    if merges and isinstance(merges[0], str):  # The library takes all strings or all pairs.
        return {merge.replace(" ", "") for merge in merges}
    return {left + right for left, right in merges}


def steps_of(component: Spec | None) -> list[Spec]:
    """The steps of a normalizer or pre-tokenizer, with sequences flattened."""
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component]
    return [
        step for inner in component.get("normalizers") or component.get("pretokenizers", []) for step in steps_of(inner)
    ]


def with_text_options(spec: Spec, settings: TokenizerSettings) -> Spec:
    """Put lower-casing and prefixes into the JSON, so that the file alone gives the same ids."""
    normalizers = copy.deepcopy(steps_of(spec.get("normalizer")))
    lowercase, new_line = {"type": "Lowercase"}, {"type": "Prepend", "prepend": "\n"}
    if settings.lowercase is not None:
        bert = [step for step in normalizers if step["type"] == "BertNormalizer"]
        for step in bert:
            step["lowercase"] = settings.lowercase
        if not settings.lowercase:
            normalizers = [step for step in normalizers if step != lowercase]
        elif not bert and lowercase not in normalizers:
            normalizers.insert(0, lowercase)
    if settings.add_prefix_new_line and new_line not in normalizers:
        # The library normalizes added tokens too, and the text after each as if it were a whole text.
        if ordinary := [token["content"] for token in spec.get("added_tokens") or [] if not token.get("special")]:
            raise UserError(
                f"A prefix line end would also change the text around this tokenizer's added token {ordinary[0]!r}. "
                "Remove add_prefix_new_line from [tokenizer]."
            )
        normalizers.insert(0, new_line)
    if settings.add_prefix_space is False:
        normalizers = [step for step in normalizers if step != _PREFIX_SPACE]
    if normalizers != steps_of(spec.get("normalizer")):
        spec = spec | {"normalizer": {"type": "Sequence", "normalizers": normalizers} if normalizers else None}
    if settings.add_prefix_space is not None and _PREFIX_SPACE not in normalizers:
        spec = spec | {"pre_tokenizer": _with_prefix_space(spec.get("pre_tokenizer"), settings.add_prefix_space)}
    return spec


def _with_prefix_space(pre_tokenizer: Spec | None, wanted: bool) -> Spec | None:
    pre_tokenizer = copy.deepcopy(pre_tokenizer)
    steps = steps_of(pre_tokenizer)
    for step in steps:
        if step["type"] == "Metaspace":
            step.update(add_prefix_space=wanted, prepend_scheme="always" if wanted else "never")
            return pre_tokenizer
        # After another step, ByteLevel would put a space before each of that step's pieces.
        if step["type"] == "ByteLevel" and (step is steps[0] or not wanted):
            step["add_prefix_space"] = wanted
            return pre_tokenizer
    if wanted:
        raise UserError("This tokenizer has no place for a prefix space. Remove add_prefix_space from [tokenizer].")
    return pre_tokenizer
