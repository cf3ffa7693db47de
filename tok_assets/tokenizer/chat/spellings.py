"""Keeps a special token's spelling inside a message from becoming that token, while the template's own do."""

import functools
import re
from typing import Any

import msgspec

from tok_assets.hdf5.layout import Ids
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.chat.sandbox import ChatError
from tok_assets.tokenizer.reference import is_special, unforgeable
from tok_assets.tokenizer.spec import Spec, exact_json, parse_outline, with_renamed_tokens

_ALIAS = "\U0010fffe\U0010ffff"  # Noncharacters. An alias is a special token's id between two of these.


class Spellings:
    """The special tokens of a tokenizer, and a copy of it that knows them only by aliases."""

    def __init__(self, json: bytes, added: list[Spec], separator: int) -> None:
        self._json, self._separator = json, separator
        self._ids = {token["content"]: token["id"] for token in added if is_special(token, separator)}
        self._ids.pop("", None)  # Some old files list an empty token, which no text spells.
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._in_text = re.compile("|".join(map(re.escape, longest_first)))
        # A search for one first byte runs at the speed of memory, and rules out most conversations.
        in_json = [msgspec.json.encode(token)[1:-1] for token in longest_first]
        self._in_json = [
            (first, re.compile(b"|".join(re.escape(token) for token in in_json if token[0] == first)))
            for first in {token[0] for token in in_json}
        ]

    def may_start_in(self, document: bytes) -> bool:
        return any(first in document for first, _ in self._in_json)

    def may_be_in(self, document: bytes) -> bool:
        """Whether a stored conversation spells a special token. In content parts, a spelling could be divided."""
        for first, pattern in self._in_json:
            if first in document and (pattern.search(document) or b'"content":[' in document):
                return True
        return False

    def refuse_hidden(self, text: str, erased: list[str]) -> None:
        """Stop at a spelling that only appears once the template has taken some words out of a message."""
        left = functools.reduce(lambda left, words: left.replace(words, ""), erased, self.defused(text))
        if spelled := self._in_text.search(left):
            raise ChatError(f"The chat template would make {spelled[0]} out of a message's text. Remove that text.")

    def defused(self, value: Any) -> Any:
        """A copy of a conversation in which one character of each spelling is another, so that all lengths stay."""
        if isinstance(value, str):
            return self._in_text.sub(_misspelled, value)
        if isinstance(value, dict):
            return {self.defused(key): self.defused(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        if len(value) > 1 and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in value):
            joined = self.defused("".join(part["text"].strip() for part in value))
            parts = []
            for part in value:
                own, joined = joined[: len(text := part["text"].strip())], joined[len(text) :]
                parts.append(self.defused(part | {"text": part["text"].replace(text, own, 1)}))
            return parts
        return [self.defused(item) for item in value]

    def with_aliases(self, stretches: list[str], defused: list[str]) -> list[str]:
        """Give aliases to the special tokens that the defused conversation has too, since those are the template's."""
        if [*map(len, stretches)] != [*map(len, defused)] or any(_ALIAS in text for text in stretches):
            raise ChatError(
                "A message spells a special token, and the template acts on that spelling, so it cannot stay text. "
                "Remove the spelling or the conversation."
            )
        aliased = []
        for text, other in zip(stretches, defused, strict=True):
            pieces, done = [], 0
            for match in self._in_text.finditer(other):
                pieces += [text[done : match.start()], _alias(self._ids[match[0]])]
                done = match.end()
            aliased.append("".join([*pieces, text[done:]]))
        return aliased

    def encode(self, texts: list[bytes]) -> list[Ids]:
        """Encode texts in which special tokens have aliases."""
        return self._by_aliases.encode([text.decode() for text in texts])

    @functools.cached_property
    def _by_aliases(self) -> Compiled:
        spec = unforgeable(parse_outline(self._json), self._separator)
        special = [token for token in spec["added_tokens"] if is_special(token, self._separator)]
        names = {token["content"]: _alias(token["id"]) for token in special}
        return Compiled(exact_json(with_renamed_tokens(spec, names)), parse_special=True)


def _alias(token_id: int) -> str:
    return f"{_ALIAS}{token_id}{_ALIAS}"


def _misspelled(match: re.Match[str]) -> str:
    """A letter is changed if there is one, since JSON and Python write letters as they are."""
    spelling = match[0]
    at = next((at for at, letter in enumerate(spelling) if letter.isascii() and letter.isalpha()), 0)
    return f"{spelling[:at]}{'z' if spelling[at] == 'q' else 'q'}{spelling[at + 1 :]}"
