"""Which id each token has, and how tokens are added without moving any."""

import re
from collections.abc import Mapping, Sequence

from tok_assets.errors import UserError
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.tokenizer.settings import MAX_VOCAB_SIZE
from tok_assets.tokenizer.spec import (
    BYTE_LETTERS,
    Spec,
    byte_letters,
    compile_spec,
    model_vocabulary,
    special_token,
    steps_of,
)

_NO_BYTE_LETTER = re.compile(f"[^{re.escape(''.join(BYTE_LETTERS.values()))}]")


def vocabulary_of(spec: Spec) -> dict[str, int]:
    """Return every token's id as `tokenizers` numbers it, added tokens included.

    The library ignores the id written beside an added token that the model lacks, and counts on from the model's
    size. Nearly every file agrees with that, and is then not compiled, which takes a second for a large one.
    """
    vocab = model_vocabulary(spec)
    if _count_on(vocab, spec) or max(vocab.values(), default=0) >= MAX_VOCAB_SIZE:
        return vocab  # `describe` refuses so high an id. The library would reserve memory for all below it, and abort.
    return compile_spec(spec).vocab()


def vocabulary_fingerprint(spec: Spec, vocab: dict[str, int]) -> str:
    """Fingerprint what the ids mean. Rank maps store this value, so it must be the same under every library version.

    It is that of the vocabulary as tokenizers 1.0 lists it. For a byte-level model, that version spells each
    character that stands for no byte, such as those of DeepSeek's special tokens, by its bytes.
    """
    is_byte_level = any(step["type"] == "ByteLevel" for step in steps_of(spec.get("pre_tokenizer")))
    pieces = spec["model"]["vocab"]
    if not (is_byte_level and isinstance(pieces, dict) and _NO_BYTE_LETTER.search("".join(pieces))):
        return fingerprint(vocab)
    listed = {
        _NO_BYTE_LETTER.sub(lambda found: byte_letters(found[0].encode()), token): pieces[token]
        for token in sorted(pieces, key=pieces.__getitem__)
    }
    return fingerprint(listed | {token["content"]: vocab[token["content"]] for token in spec["added_tokens"]})


def with_added_tokens(spec: Spec, tokens: Sequence[Spec], name: str) -> Spec:
    """Add those of `tokens` that the tokenizer does not list yet, each with the id that is written in it."""
    added = spec.get("added_tokens") or []
    listed = {token["content"] for token in added}
    if not (new := [token for token in tokens if token["content"] not in listed]):
        return spec
    vocab = vocabulary_of(spec)
    owners = {token_id: token for token, token_id in vocab.items()}
    for token in new:
        content, token_id = token["content"], token["id"]
        if vocab.setdefault(content, token_id) != token_id or owners.setdefault(token_id, content) != content:
            own_id = vocab[content]
            fact = f"is {owners[token_id]!r}" if own_id == token_id else f"differs from its own, {own_id}"
            raise UserError(
                f"{name}: the added token {content!r} is given id {token_id}, which {fact}. Correct that id, "
                "or load the tokenizer's main file from a folder of its own."
            )
    spec = spec | {"added_tokens": [*added, *new]}
    if _count_on(model_vocabulary(spec), spec):
        return spec
    if isinstance(spec["model"]["vocab"], list):
        raise UserError(f"{name}: a Unigram model cannot leave a gap before its added tokens. Number them in a row.")
    return spec | {"model": spec["model"] | {"vocab": vocab}}  # Only a token of the model can have any id.


def with_special_tokens(spec: Spec, wanted: Sequence[str] | Mapping[str, int], name: str) -> Spec:
    """Apply `add_special_tokens`. A token keeps its id if it has one, and else gets the one wanted, or the next."""
    if not wanted:
        return spec
    vocab = vocabulary_of(spec)
    listed = {token["content"] for token in spec.get("added_tokens") or []}
    next_id, tokens = max(vocab.values(), default=-1) + 1, []
    for token in dict.fromkeys(wanted):
        if token in vocab and token not in listed and not re.fullmatch(r"<.+>|\[.+\]", token):
            raise UserError(f"The special token {token!r} is also ordinary text. Give it a spelling such as <|name|>.")
        token_id = wanted[token] if isinstance(wanted, Mapping) else vocab.get(token, next_id)
        if vocab.get(token, token_id) != token_id:
            raise UserError(f"{name} already has {token!r}, with id {vocab[token]}. Correct add_special_tokens.")
        tokens.append(special_token(token, token_id))
        next_id = max(next_id, token_id + 1)
    spec = with_added_tokens(spec, sorted(tokens, key=lambda token: token["id"]), name)
    added = [token | {"special": True} if token["content"] in wanted else token for token in spec["added_tokens"]]
    return spec | {"added_tokens": added}


def _count_on(vocab: dict[str, int], spec: Spec) -> bool:
    """Put the added tokens into the model's `vocab` as the library does. Return whether the file has the same ids."""
    has_gaps = len(vocab) != max(vocab.values(), default=-1) + 1
    return all(
        (token["content"] in vocab or not has_gaps) and vocab.setdefault(token["content"], len(vocab)) == token["id"]
        for token in spec.get("added_tokens") or []
    )
