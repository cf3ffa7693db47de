"""The allow-list of byte-level BPE for gigatoken. Each family has a sweep of every code point in the tests."""

import msgspec

from tok_assets.tokenizer.lanes import disputed
from tok_assets.tokenizer.lanes.bpe import Bpe
from tok_assets.tokenizer.lanes.lane import Recipe
from tok_assets.tokenizer.loss import UTF8_BYTES
from tok_assets.tokenizer.patterns import NAMED
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec, steps_of

GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"  # In gigatoken's spelling.
LLAMA3, CL100K, GPT_OSS = NAMED["llama3"], NAMED["cl100k"], NAMED["o200k"]
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN = GPT_OSS.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
    " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)

# The families, by the regular expressions that divide their words, with the code points in dispute.
FAMILIES = {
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
_LETTERS = frozenset(BYTE_LETTERS.values())


def byte_level_recipe(bpe: Bpe) -> Recipe | None:
    """Return None for a tokenizer that is not on the allow-list."""
    *splits, last = steps_of(bpe.spec.get("pre_tokenizer")) or [{"type": None}]
    if last["type"] != "ByteLevel" or not all(map(_isolates_matches, splits)):
        return None
    patterns = [step["pattern"]["Regex"].replace(_SHORT_LLAMA3, LLAMA3) for step in splits]
    patterns += [GPT2] * last.get("use_regex", True)
    code_points, ids, vocab = FAMILIES.get(tuple(patterns)), bpe.added_ids({}), _vocab_of_letters(bpe)
    if code_points is None or ids is None or vocab is None or (last.get("add_prefix_space") and (splits or ids)):
        return None
    if normalizers := steps_of(bpe.spec.get("normalizer")):
        # gigatoken matches added tokens before it normalizes. That is the same only if NFC leaves them alone.
        if normalizers != [{"type": "NFC"}] or not all(map(_is_untouched_by_nfc, bpe.active)):
            return None
        code_points += f" {disputed.NFC}"
    steps = [{"type": "Split", "pattern": {"Regex": pattern.replace(CL100K, _SHORT_LLAMA3)}} for pattern in patterns]
    pre_tokenizer = {"type": "Sequence", "pretokenizers": [*steps, last]}
    json = bpe._replace(vocab=vocab).json(ids, pre_tokenizer=pre_tokenizer, normalizer=next(iter(normalizers), None))
    return Recipe(json, code_points)


def _vocab_of_letters(bpe: Bpe) -> dict[str, int] | None:
    """Return the tokens that are spelled in the letters for bytes, or None if some byte has no token.

    ModernBERT also lists its added tokens there, such as two real spaces. gigatoken would take those for `ĠĠ`.
    """
    if not all(BYTE_LETTERS[byte] in bpe.vocab for byte in UTF8_BYTES):
        return None
    if _LETTERS.issuperset("".join(bpe.vocab)):
        return bpe.vocab
    strays = {token for token in bpe.vocab if not _LETTERS.issuperset(token)}
    merges = bytes(bpe.spec["model"]["merges"])
    if len(strays) > len(bpe.active) or any(msgspec.json.encode(token)[1:-1] in merges for token in strays):
        return None
    return {token: token_id for token, token_id in bpe.vocab.items() if token not in strays}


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
