"""The allow-list of SentencePiece BPE for gigatoken: Llama 2, Mistral, Phi-3 and Gemma.

gigatoken keeps the ids of each run of text between two places that no merge can cross. It finds few such places by
itself, so its cache seldom hits on code. Two changes here give it more of them, which doubles its speed there.
"""

import re

from tok_assets.sources.documents import BORDER
from tok_assets.tokenizer.lanes.bpe import Bpe
from tok_assets.tokenizer.lanes.lane import Prefix, Recipe
from tok_assets.tokenizer.loss import BYTE_TOKENS, UTF8_BYTES
from tok_assets.tokenizer.spec import PREPEND_SPACE, Spec, replace_step, split_step, steps_of

# The first change: each of these characters becomes an added token, unless a merge uses it.
_LONERS = "\n\t0123456789"
# The second: gigatoken looks for such places before ! and ?, but not before _ and (. So these trade places, in the
# text and in the vocabulary alike.
_SWAP = bytes.maketrans(b"!?_(", b"_(!?")

_REPLACE = replace_step("String", " ", "▁")
_IDLE_SPLIT = split_step("String", " ", "MergedWithPrevious")  # Gemma has this step, after its spaces are gone.
_LITERAL = r"(?:[^][\\.*+?^$|(){}]|\\[][\\.*+?^$|(){}])+"


def sentence_piece_recipe(bpe: Bpe) -> Recipe | None:
    """Return None for a tokenizer that is not on the allow-list."""
    normalizers, steps = steps_of(bpe.spec.get("normalizer")), steps_of(bpe.spec.get("pre_tokenizer"))
    literals = _literals_of(steps) if normalizers else []
    prefix = _prefix_of(normalizers, [] if literals else steps)
    splits_words = not normalizers and any(step.get("split", True) for step in steps)
    ignores_merges = bpe.spec["model"].get("ignore_merges")
    if splits_words and ignores_merges:
        return None
    if prefix is None or not _has_plain_byte_tokens(bpe) or any(len(token) == 1 for token in bpe.hidden):
        return None
    # A normalized token is matched after spaces have become ▁. Here it is matched before, so ▁ itself is disputed.
    respelled = {each["content"] for each in bpe.active if each.get("normalized") and normalizers} | {*literals}
    spellings = {token: token.replace("▁", " ") for token in respelled}
    if (ids := bpe.added_ids(spellings)) is None:
        return None
    # The lane knows where a text starts and how long it is, but not so for what follows an added token.
    if prefix != "never" or literals or ignores_merges:
        ids = dict.fromkeys([*ids, *spellings.values()], bpe.doubt_id)
    has_border = BORDER.decode() in "".join(bpe.vocab)
    return Recipe(
        bpe.json(
            _loners_of(bpe, ids) | ids,
            pre_tokenizer={"type": "Metaspace", "prepend_scheme": "never", "split": splits_words},
            swap=(swap := _SWAP if bpe.vocab.keys() >= {*"!?_("} else None),
        ),
        disputed="2581" if any("▁" in token for token in respelled) else "",
        prefix=prefix,
        swap=swap,
        border_as_text=() if has_border else tuple(bpe.vocab[BYTE_TOKENS[byte]] for byte in BORDER),
        # With this option, a text that is one whole token needs no merges. gigatoken would merge it all the same.
        min_bytes=max(len(token.encode()) for token in bpe.vocab) + 1 if ignores_merges else 0,
    )


def _prefix_of(normalizers: list[Spec], steps: list[Spec]) -> Prefix | None:
    """Return when a space is put before a text, or None if these steps do anything but that and turn spaces into ▁."""
    if normalizers in ([PREPEND_SPACE, _REPLACE], [_REPLACE]) and steps in ([], [_IDLE_SPLIT]):
        return "always" if PREPEND_SPACE in normalizers else "never"
    if normalizers or [(step["type"], step.get("replacement")) for step in steps] != [("Metaspace", "▁")]:
        return None
    if steps[0].get("prepend_scheme") == "never":
        return "never"
    return "unless spaced" if steps[0].get("add_prefix_space", True) else None


def _literals_of(steps: list[Spec]) -> list[str]:
    """If the only step is the one that we write for a .model's own pieces, return the strings at which it divides."""
    match steps:
        case [{"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}]:
            regex = regex.replace("|(?<=<)0(?=x..>)", "|<0x")
            if "|".join(literals := re.findall(_LITERAL, regex)) == regex:
                return [re.sub(r"\\(.)", r"\1", literal) for literal in literals]
    return []


def _has_plain_byte_tokens(bpe: Bpe) -> bool:
    """Every character must have ids. gigatoken takes a byte token for its byte, so no merge may use or spell one."""
    vocab = bpe.vocab
    n_byte_like = len(re.findall(r"<0x(?:..>)?|x[0-9A-F]{2}>", "\n".join(vocab)))
    has_every_byte = all(BYTE_TOKENS[byte] in vocab or (byte < 128 and chr(byte) in vocab) for byte in UTF8_BYTES)
    return has_every_byte and n_byte_like == len(vocab.keys() & BYTE_TOKENS)


def _loners_of(bpe: Bpe, added: dict[str, int]) -> dict[str, int]:
    """Return the ids of the `_LONERS` that no merge uses. Added tokens do not count, as they are matched first."""
    unmerged = {*BYTE_TOKENS, *_LONERS, *(token for token in added if "▁" not in token)}
    merged = "".join(token for token in bpe.vocab if token not in unmerged)
    return {
        each: bpe.vocab[each if each in bpe.vocab else BYTE_TOKENS[ord(each)]] for each in _LONERS if each not in merged
    }
