"""The allow-list of the fast lane: the families of tokenizers for which gigatoken gives the reference's ids.

gigatoken silently ignores what it does not know. So it gets no tokenizer's own JSON, but one that is put together here
from parts that were recognized. Each family has a sweep of every code point in test_fast_lane.py.
"""

import re
from typing import NamedTuple

import msgspec

from tok_assets.sources.documents import BORDER
from tok_assets.tokenizer import disputed
from tok_assets.tokenizer.loss import BYTE_TOKENS, UTF8_BYTES
from tok_assets.tokenizer.model import Facts
from tok_assets.tokenizer.outline import is_special
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec, model_type, special_token, steps_of

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
CL100K = LLAMA3.replace(_SPACES, r"\s+\z|" + _SPACES)
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES
GPT_OSS = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
)
TEKKEN = GPT_OSS.replace(f"{_CONTRACTION}?", "").replace("{1,3}", "")
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
    " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)

# The byte-level families, by the regular expressions that divide their words, with the code points in dispute.
BYTE_LEVEL_FAMILIES = {
    (GPT2,): disputed.LETTERS,
    (LLAMA3,): disputed.LETTERS,
    (CL100K,): disputed.LETTERS,
    (QWEN2,): disputed.LETTERS,
    (QWEN35,): f"{disputed.LETTERS} {disputed.MARKS}",
    (GPT_OSS,): f"{disputed.LETTERS} {disputed.MARKS} {disputed.CASE}",
    (TEKKEN,): f"{disputed.LETTERS} {disputed.MARKS} {disputed.CASE}",
    DEEPSEEK: f"{disputed.LETTERS} {disputed.MARKS} {disputed.SYMBOLS}",
}
# This is another spelling of Llama 3's expression, but gigatoken takes it for cl100k's.
_SHORT_LLAMA3 = LLAMA3.replace(r"\s*[\r\n]+", r"\s*[\r\n]")

_PREPEND = {"type": "Prepend", "prepend": "▁"}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_IDLE_SPLIT = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}  # Gemma
_LETTERS = frozenset(BYTE_LETTERS.values())


class Recipe(NamedTuple):
    """What gigatoken needs to stand in for a tokenizer.

    Two ids follow the vocabulary's: `vocab_size` is that of the border between documents, and `vocab_size + 1` is that
    of every added token that gigatoken may match otherwise than the reference does.
    """

    json: bytes
    disputed: str  # The code points that need the reference.


class _Family(NamedTuple):
    normalizers: list[Spec]
    pre_tokenizer: Spec | None
    vocab: dict[str, int]
    disputed: str = ""
    matches_added_tokens: bool = True


def recipe_for(spec: Spec, facts: Facts, *, parses_special: bool = False) -> Recipe | None:
    """`spec` is an outline. Returns None for a tokenizer that is not on the allow-list."""
    model, added = spec["model"], spec["added_tokens"]
    if model_type(spec) != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return None
    # Without its entry in the vocabulary, gigatoken can neither match a special token nor reach it by merges.
    hidden = {token["content"] for token in added if is_special(token, facts.separator) and not parses_special}
    active = [token for token in added if token["content"] not in hidden]
    vocab = dict(model["vocab"])
    for token in hidden:
        vocab.pop(token, None)
    family = (_sentencepiece if model.get("byte_fallback") else _byte_level)(spec, vocab, active)
    if not family or _has_repeats(spec) or not _can_be_matched_in_one_pass(active, hidden):
        return None
    doubtful = _doubtful_tokens(spec) if family.matches_added_tokens else {token["content"] for token in active}
    ids = {token["content"]: facts.vocab_size + 1 if token["content"] in doubtful else token["id"] for token in active}
    adapted = {
        "added_tokens": [special_token(*pair) for pair in (*ids.items(), (BORDER.decode(), facts.vocab_size))],
        "normalizer": {"type": "Sequence", "normalizers": family.normalizers},
        "pre_tokenizer": family.pre_tokenizer,
        "model": {
            "vocab": family.vocab,
            "merges": model["merges"],
            **{key: bool(model.get(key)) for key in ("byte_fallback", "ignore_merges")},
        },
    }
    return Recipe(msgspec.json.encode(adapted), family.disputed)


def _byte_level(spec: Spec, vocab: dict[str, int], active: list[Spec]) -> _Family | None:
    normalizers = steps_of(spec.get("normalizer"))
    *splits, last = steps_of(spec.get("pre_tokenizer")) or [{"type": None}]
    if last["type"] != "ByteLevel" or not all(map(_isolates_matches, splits)):
        return None
    patterns = [step["pattern"]["Regex"].replace(_SHORT_LLAMA3, LLAMA3) for step in splits]
    patterns += [GPT2] * last.get("use_regex", True)
    code_points = BYTE_LEVEL_FAMILIES.get(tuple(patterns))
    if code_points is None or (last["add_prefix_space"] and (splits or active)):
        return None
    if normalizers:
        # gigatoken matches added tokens before it normalizes. That is the same only if NFC leaves them alone.
        if normalizers != [{"type": "NFC"}] or not all(map(_is_untouched_by_nfc, active)):
            return None
        code_points += f" {disputed.NFC}"
    if not _LETTERS.issuperset("".join(vocab)):
        # No text reaches such a token through the model, but gigatoken would read it as bytes and find it.
        strays, merges = [token for token in vocab if not _LETTERS.issuperset(token)], bytes(spec["model"]["merges"])
        if len(strays) > len(active) or any(msgspec.json.encode(token)[1:-1] in merges for token in strays):
            return None
        for token in strays:
            del vocab[token]
    if not all(BYTE_LETTERS[byte] in vocab for byte in UTF8_BYTES):
        return None
    steps = [{"type": "Split", "pattern": {"Regex": pattern.replace(CL100K, _SHORT_LLAMA3)}} for pattern in patterns]
    return _Family(normalizers, {"type": "Sequence", "pretokenizers": [*steps, last]}, vocab, code_points)


def _sentencepiece(spec: Spec, vocab: dict[str, int], active: list[Spec]) -> _Family | None:
    normalizers, steps = steps_of(spec.get("normalizer")), steps_of(spec.get("pre_tokenizer"))
    has_every_byte = all(BYTE_TOKENS[byte] in vocab or (byte < 128 and chr(byte) in vocab) for byte in UTF8_BYTES)
    # gigatoken takes a byte token for its byte, so no merge may use one or spell one.
    n_byte_like = len(re.findall(r"<0x(?:..>)?|x[0-9A-F]{2}>", "\n".join(vocab)))
    if spec["model"].get("ignore_merges") or not has_every_byte or n_byte_like != len(vocab.keys() & BYTE_TOKENS):
        return None
    if any(len(token) == 1 for token in spec["model"]["vocab"].keys() - vocab.keys()):
        return None
    if normalizers in ([_PREPEND, _REPLACE], [_REPLACE]) and steps in ([], [_IDLE_SPLIT]):
        return None if any(token.get("normalized") for token in active) else _Family(normalizers, None, vocab)
    if normalizers or [(step["type"], step.get("replacement")) for step in steps] != [("Metaspace", "▁")]:
        return None
    scheme = steps[0].get("prepend_scheme", "always")
    if steps[0].get("add_prefix_space") is False and scheme != "never":
        return None
    # "first" prefixes a text's start, but not what follows an added token. To gigatoken, a border is an added token.
    metaspace = steps[0] | {"prepend_scheme": "never" if scheme == "never" else "always"}
    return _Family([], metaspace, vocab, matches_added_tokens=scheme != "first")


def _isolates_matches(step: Spec) -> bool:
    """Whether this step makes a word of each match. Inverted removal does the same if all text is matched."""
    if step["type"] != "Split" or "Regex" not in step["pattern"]:
        return False
    mode = step["behavior"], step.get("invert", False)
    return mode == ("Isolated", False) or (mode == ("Removed", True) and step["pattern"]["Regex"] not in DEEPSEEK)


def _is_untouched_by_nfc(token: Spec) -> bool:
    """NFC turns three other characters into K, ; and `, and it joins marks to letters and to <, = and >."""
    content = token["content"]
    may_be_joined = token.get("normalized") and (content[-1:].isalpha() or content.endswith(("<", "=", ">")))
    return content.isascii() and not {*content} & {*"K;`"} and not may_be_joined


def _has_repeats(spec: Spec) -> bool:
    """The libraries resolve a repeated id, added token or merge differently."""
    ids, added = spec["model"]["vocab"].values(), spec["added_tokens"]
    merges = msgspec.json.decode(spec["model"]["merges"], type=list[msgspec.Raw])
    return (
        len(set(ids)) < len(ids)
        or len({token["content"] for token in added}) < len(added)
        or len(set(map(bytes, merges))) < len(merges)
    )


def _doubtful_tokens(spec: Spec) -> set[str]:
    """Find the added tokens that look at their neighbours, or to which the library gives another id."""
    vocab, added = spec["model"]["vocab"], spec["added_tokens"]
    new_ids = [token["id"] for token in added if token["content"] not in vocab]
    follow_on = max(vocab.values()) < len(vocab) and new_ids == [*range(len(vocab), len(vocab) + len(new_ids))]
    return {
        token["content"]
        for token in added
        if any(token.get(flag) for flag in ("single_word", "lstrip", "rstrip"))
        or token["id"] != vocab.get(token["content"], token["id"] if follow_on else None)
    }


def _can_be_matched_in_one_pass(active: list[Spec], hidden: set[str]) -> bool:
    """The library matches added tokens in two passes, and skips over hidden ones. gigatoken has one pass."""
    plain, normalized = (
        {each["content"] for each in active if bool(each.get("normalized")) is flag} for flag in (False, True)
    )
    if not all(token and BORDER.decode() not in token for token in plain | normalized):
        return False
    return not (
        _can_start_inside(plain, normalized)
        or _can_start_inside(normalized, plain)
        or _can_start_inside(plain | normalized, hidden)
        or _can_start_inside(hidden, plain | normalized)
    )


def _can_start_inside(inner: set[str], outer: set[str]) -> bool:
    """Whether some text has a token of `inner` that starts within a token of `outer`."""
    if not inner or not outer:
        return False
    endings = {token[at:] for token in outer for at in range(len(token))}
    joined = "\0".join(outer)
    return any(token in joined or any(token[:stop] in endings for stop in range(1, len(token))) for token in inner)
