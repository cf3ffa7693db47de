"""The reference: the installed `tokenizers` library, without truncation, padding or dropout.

Its ids for a whole text are the right ones by definition. Every faster engine is tested against it.
"""

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.model import Facts
from tok_assets.tokenizer.spec import (
    Spec,
    compile_json,
    exact_json,
    merge_pairs,
    merge_results,
    model_type,
    parse_outline,
    with_renamed_tokens,
)


class Reference:
    """Special tokens' spellings are text, unless `parses_special` is set."""

    def __init__(self, json: bytes, facts: Facts, *, parses_special: bool = False) -> None:
        spec = parse_outline(json)
        exact = exact_json(spec if parses_special else unforgeable(spec, facts.separator))
        del spec  # For XLM-R it takes 100 MB, and compiling is the peak.
        self._compiled = Compiled(exact, parse_special=True) if parses_special else compile_json(exact)
        self._bos = facts.bos if parses_special else -1
        return_freed_memory()

    def encode(self, texts: list[str]) -> list[Ids]:
        """A start token that a text spells at its start is left out, since one is written before each document."""
        try:
            encoded = self._compiled.encode(texts)
        except ValueError as error:  # A model without an unknown token, or a regular expression that gives up.
            raise UserError(
                f"The tokenizer cannot encode a document ({error}). Load another tokenizer, or `exclude` the file."
            ) from None
        return encoded if self._bos < 0 else [ids[1:] if len(ids) and ids[0] == self._bos else ids for ids in encoded]


def is_special(token: Spec, separator: int) -> bool:
    """The separator counts as a special token, whatever the JSON says of it."""
    return bool(token.get("special")) or token["id"] == separator


def unforgeable(spec: Spec, separator: int) -> Spec:
    """Return a copy of an outline in which no text becomes a special id.

    The library can only be told not to search for special tokens. A model that has the same spelling in its own
    vocabulary, as T5 has `</s>`, still produces the id. So those entries get names that no text has.
    """
    added = [
        token | {"special": True} if token["id"] == separator else token for token in spec.get("added_tokens") or []
    ]
    hidden = {
        token["content"]: f"\0\U0010fffe{token['id']}\U0010fffe\0" for token in added if is_special(token, separator)
    }
    model = dict(spec["model"])
    if model_type(spec) == "BPE":
        hidden = {token: name for token, name in hidden.items() if token in model["vocab"]}
        # A single character needs no merge to become its token, but byte tokens can stand in for it.
        letters = {token: name for token, name in hidden.items() if len(token) == 1 and model.get("byte_fallback")}
        may_be_merged = {token for token in hidden if _has_two_halves(token, model["vocab"])}
        # The merges are parsed only if they may make or use a token that is hidden.
        if letters or (may_be_merged and may_be_merged & merge_results(spec)):
            pairs = merge_pairs(spec)
            model["merges"] = [pair for pair in pairs if not hidden.keys() & {*pair, "".join(pair)}]
        if not model.get("ignore_merges"):  # Without that option, only merges lead to a longer token.
            hidden = letters
    spec = spec | {"model": model, "added_tokens": added}
    return with_renamed_tokens(spec, hidden) if hidden else spec


def _has_two_halves(token: str, vocab: dict[str, int]) -> bool:
    return any(token[:at] in vocab and token[at:] in vocab for at in range(1, len(token)))
