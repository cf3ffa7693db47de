"""What the two allow-lists for gigatoken share: the rules for a BPE's model and its added tokens.

gigatoken silently ignores what it does not know. So it gets no tokenizer's own JSON, but one that is put together from
steps and options that were recognized.
"""

import itertools
from typing import NamedTuple, Self

import msgspec

from tok_assets.sources.documents import BORDER
from tok_assets.tokenizer.model import Facts
from tok_assets.tokenizer.reference import is_special
from tok_assets.tokenizer.spec import Spec


class Bpe(NamedTuple):
    spec: Spec  # An outline, whose merges are not parsed.
    hidden: set[str]  # The special tokens whose spellings are text.
    active: list[Spec]  # The other added tokens.
    vocab: dict[str, int]  # It lacks the hidden tokens, so that gigatoken can neither match them nor merge into them.
    border_id: int

    @classmethod
    def of(cls, spec: Spec, facts: Facts, *, parses_special: bool) -> Self | None:
        """Return None for a model that gigatoken reads differently."""
        model, added = spec["model"], spec["added_tokens"]
        if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix") or _has_repeats(spec):
            return None
        hidden = {token["content"] for token in added if is_special(token, facts.separator) and not parses_special}
        vocab = dict(model["vocab"])
        for token in hidden:
            vocab.pop(token, None)
        return cls(spec, hidden, [token for token in added if token["content"] not in hidden], vocab, facts.vocab_size)

    @property
    def doubt_id(self) -> int:
        return self.border_id + 1

    def added_ids(self, spellings: dict[str, str]) -> dict[str, int] | None:
        """Return the id of each active token, by its content or by what `spellings` has for that.

        The library matches plain tokens first and normalized ones second, and skips over hidden ones. gigatoken has one
        pass. So this returns None if tokens of two of these kinds can overlap.
        """
        doubtful = _doubtful_tokens(self.spec)
        plain, normalized = dict[str, int](), dict[str, int]()
        for token in self.active:
            content: str = token["content"]
            kind = normalized if token.get("normalized") else plain
            kind[spellings.get(content, content)] = self.doubt_id if content in doubtful else token["id"]
        ids = plain | normalized
        if len(ids) < len(self.active) or not all(token and BORDER.decode() not in token for token in ids):
            return None
        kinds = itertools.permutations(({*plain}, {*normalized}, self.hidden), 2)
        return None if any(itertools.starmap(_can_start_inside, kinds)) else ids

    def json(
        self, added: dict[str, int], *, pre_tokenizer: Spec, normalizer: Spec | None = None, swap: bytes | None = None
    ) -> bytes:
        """Return the JSON for gigatoken. `swap` is a table for `bytes.translate`, which is applied to every token."""

        def swapped(value: object) -> msgspec.Raw:
            json = msgspec.json.encode(value)
            return msgspec.Raw(json.translate(swap) if swap else json)

        model, added = self.spec["model"], _quick_to_find(added, self.doubt_id) | {BORDER.decode(): self.border_id}
        options = {key: bool(model.get(key)) for key in ("byte_fallback", "ignore_merges")}
        return msgspec.json.encode(
            {
                "added_tokens": [{"content": swapped(token), "id": token_id} for token, token_id in added.items()],
                "normalizer": normalizer,
                "pre_tokenizer": pre_tokenizer,
                "model": {"vocab": swapped(self.vocab), "merges": swapped(model["merges"]), **options},
            }
        )


def _quick_to_find(added: dict[str, int], doubt_id: int) -> dict[str, int]:
    """Change the added tokens so that gigatoken picks its vectorized search, which doubles its speed for Pythia.

    With under four first bytes it stops at each of them instead, which is slow if one is the space. So rare tokens are
    added. And since that search takes few tokens, one stem stands for all of ModernBERT's placeholders.
    """
    if any(token.startswith(" ") for token in added):
        added = {token: token_id for token, token_id in added.items() if not token.startswith("[unused")}
        added |= dict.fromkeys(["[unused", *(chr(byte) * 8 for byte in range(1, 6))], doubt_id)
    return added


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


def _can_start_inside(inner: set[str], outer: set[str]) -> bool:
    """Whether some text has a token of `inner` that starts within a token of `outer`."""
    if not inner or not outer:
        return False
    endings = {token[at:] for token in outer for at in range(len(token))}
    joined = "\0".join(outer)
    return any(token in joined or any(token[:stop] in endings for stop in range(1, len(token))) for token in inner)
