"""The regular expressions that divide text into words for a byte-level BPE: the setting `pattern`.

People write them for tiktoken. A tokenizer.json is read by Oniguruma, in which some of the same syntax means other
things, so a pattern is translated, or refused where that cannot be done exactly.
"""

import re
from collections import Counter

from tok_assets.errors import UserError, suggestion
from tok_assets.tokenizer.spec import BYTE_LEVEL, Spec, split_step

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CL100K_WORDS = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
_O200K_WORDS = rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

NAMED = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": rf"{_CL100K_WORDS}|\s+\z|{_SPACES}",
    "llama3": rf"{_CL100K_WORDS}|{_SPACES}",
    "o200k": rf"{_O200K_WORDS}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
}
# tiktoken's own spellings of two of them. The fast engine knows a pattern only in the spelling above.
_SYNONYMS = {
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s": "gpt2",
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]"
    r"|\s+(?!\S)|\s": "cl100k",
}

# One atom (an escape, a class or a character), and the possessive count that may follow it.
_ATOM = re.compile(r"(\\[pPx]\{[^}]*\}|\\x..|\\.|\[\^?\]?(?:\\.|[^]\\])*\]|.)(\{[\d,]+\}\+)?", re.DOTALL)
_ANCHORS = {"^": r"\A", "$": r"\z"}
# Word classes, POSIX classes, `\pL` without braces, and the flags m and s all differ between the two engines.
_UNTRANSLATABLE = re.compile(r"\\[wWbB<>]|\\[pP][^{]|\[:\^?[a-z]+:\]|\(\?[a-z-]*[ms]")
_PROBE = "It's  2,048 km\r\n\n\tto Señor_Núñez's (e\u0301)!  雨が降る。 🌧\0 "


def regex_of(pattern: str) -> str:
    """Return a named pattern or a regular expression in a form that tiktoken, ffbpe and tokenizers all read alike."""
    if named := NAMED.get(_SYNONYMS.get(pattern, pattern)):
        return named
    if re.fullmatch(r"[\w.-]+", pattern):
        raise UserError(f"[tokenizer] pattern = {pattern!r} is not a known name. {suggestion(pattern, NAMED)}")
    _require_full_cover(pattern)
    if found := _UNTRANSLATABLE.search(pattern.replace("\\\\", "")):
        raise _untranslatable(found[0])
    return _ATOM.sub(_translated, pattern)


def pre_tokenizer(pattern: str | None) -> Spec:
    """Return the pre-tokenizer of a byte-level BPE. Without a pattern it is GPT-2's."""
    if (regex := regex_of(pattern or "gpt2")) == NAMED["gpt2"]:
        return dict(BYTE_LEVEL)
    split = split_step("Regex", regex)
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}


def _translated(match: re.Match[str]) -> str:
    atom, count = match.groups()
    if not count:
        return _ANCHORS.get(atom, atom)
    if atom in (")", "]"):
        raise _untranslatable(atom + count)
    return f"(?>{atom}{count[:-1]})"  # Oniguruma reads `{1,3}+` as a repeat, and would keep `2020` whole.


def _untranslatable(syntax: str) -> UserError:
    return UserError(
        f"The pattern has `{syntax}`, which tokenizers reads differently from tiktoken. "
        r"Write it in another way, such as with `\p{L}`, `\p{N}` and `(?>...)`."
    )


def _require_full_cover(pattern: str) -> None:
    """tiktoken and ffbpe drop the text between matches, and tokenizers keeps it."""
    import ffbpe

    try:
        words = ffbpe.PreTokenizer([], pat_str=pattern).get_words(_PROBE)
    except Exception as error:  # The library raises plain exceptions.
        raise UserError(f"The pattern is not a valid regular expression ({error}). Correct it.") from None
    if missed := Counter(_PROBE) - Counter("".join(word * count for word, count in words.items())):
        raise UserError(f"The pattern must match all text, but leaves out {min(missed)!r}. Add a branch for it.")
