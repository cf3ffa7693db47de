"""Which tokens frame a document: the separator before it, and the start token after that.

A saved tokenizer.json must give the same two when it is loaded alone, even if a setting or another file chose them.
Where it would not, its model gets a note, `"tok_assets": {"separator": ID, "bos": ID}`, which libraries pass over.
"""

from typing import NamedTuple

import msgspec

from tok_assets.errors import UserError, listing
from tok_assets.sources.settings import END_OF_TEXT
from tok_assets.tokenizer.declared import Declared
from tok_assets.tokenizer.model import NOTE_KEY
from tok_assets.tokenizer.post_processor import template_ids
from tok_assets.tokenizer.settings import TokenizerSettings
from tok_assets.tokenizer.spec import Spec, special_token, template

END_OF_TEXT_TOKENS = f"{END_OF_TEXT} <|end_of_text|> <｜end▁of▁sentence｜> </s> <eos> [EOS] <EOS_TOKEN> [SEP]".split()
END_OF_TURN_TOKENS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>", "<|end|>", "<|return|>", "<|eot|>"),
    *("<|END_OF_TURN_TOKEN|>", "<|user|>"),
)


class Frame(NamedTuple):
    separator: int
    bos: int  # -1 if there is no start token.


def choose_frame(
    spec: Spec, vocab: dict[str, int], declared: Declared, settings: TokenizerSettings, name: str
) -> tuple[Spec, Frame]:
    """Choose the frame. Return it with a `spec` that lists its tokens as special, and whose template has its start."""
    starts, ends, between = template_ids(spec)
    added = spec.get("added_tokens") or []
    note = _note(spec)
    own = {token_id: token_of(token_id, spec, vocab, name) for token_id in (*(ends or between), *starts)}
    separator = settings.separator or (note and token_of(note.separator, spec, vocab, name))
    if is_guessed := not separator:
        separator = _own_separator(spec, vocab, declared)
    if not separator or separator not in vocab:
        problem = f"has no token {separator!r}" if separator else "has no end-of-text token"
        raise UserError(
            f"{name} {problem}. Set [tokenizer] separator to the token between documents, and list it in "
            f"add_special_tokens if it is new. {_candidates(spec)}"
        )
    token_of(vocab[separator], spec, vocab, name)
    if is_guessed:
        own[vocab[separator]] = separator

    bos = note.bos if note and settings.bos is True else _start(spec, vocab, declared, settings.bos, name)
    frame = Frame(vocab[separator], -1 if bos == vocab[separator] else bos)
    if frame.bos >= 0 and starts[:1] != [frame.bos]:  # With this template, other libraries write the start token too.
        own[frame.bos] = token_of(frame.bos, spec, vocab, name)
        spec = spec | {"post_processor": template([bos, "A", *ends], [bos, "A", *ends, bos, "B", *ends], own)}
    # Only a token that is listed as special is kept from being spelled by text.
    unlisted = sorted(own.keys() - {token["id"] for token in added})
    return spec | {"added_tokens": [*added, *(special_token(own[n], n) for n in unlisted)]}, frame


def with_note(spec: Spec, vocab: dict[str, int], frame: Frame) -> Spec:
    """Return `spec` with a note of `frame` if it would give another when loaded alone, and else with no note."""
    model = {key: value for key, value in spec["model"].items() if key != NOTE_KEY}
    separator = vocab.get(_own_separator(spec, vocab, Declared()) or "")
    bos = _start(spec, vocab, Declared(), True, "")
    is_evident = frame == (separator, -1 if bos == separator else bos)
    return spec | {"model": model if is_evident else {NOTE_KEY: frame._asdict(), **model}}


def token_of(token_id: int, spec: Spec, vocab: dict[str, int], name: str) -> str:
    """Return the one token that has this id both in the file and in the library, which checks no template's ids."""
    pieces = spec["model"]["vocab"]
    if isinstance(pieces, list):
        tokens = {piece for piece, _ in pieces[token_id : token_id + 1]}
    else:
        tokens = {piece for piece, piece_id in pieces.items() if piece_id == token_id}
    written = {token["content"]: token["id"] for token in spec.get("added_tokens") or []}
    tokens |= {token for token in written if token_id in (written[token], vocab.get(token))}
    if [(written.get(token, token_id), vocab.get(token)) for token in tokens] != [(token_id, token_id)]:
        raise UserError(
            f"{name}: id {token_id} would frame documents, but the file and tokenizers do not agree on one token for "
            f"it (found: {listing(sorted(tokens)) or 'none'}). Put that token into the model's vocab, with its own id."
        )
    return tokens.pop()


def _note(spec: Spec) -> Frame | None:
    if (note := spec["model"].get(NOTE_KEY)) is None:
        return None
    return Frame(**msgspec.convert(note, dict[str, int]))


def _own_separator(spec: Spec, vocab: dict[str, int], declared: Declared) -> str | None:
    """Take the end token that the template or the config names, or else one with a usual spelling."""
    _, ends, between = template_ids(spec)
    specials = _specials(spec)
    listed = {vocab.get(token["content"]): token["content"] for token in spec.get("added_tokens") or []}
    named = [listed.get(n) or next((token for token in vocab if vocab[token] == n), None) for n in ends or between]
    # Beside special tokens, a `</s>` that is not one of them is the HTML tag, as in Gemma and Qwen.
    usual = [token for token in END_OF_TEXT_TOKENS if token in specials or token != "</s>" or not specials]
    usual.sort(key=lambda token: token not in specials)
    candidates = [token for token in (*named, declared.token("eos_token"), *usual) if token in vocab]
    # A chat model declares its end-of-turn token, but was pretrained with another between documents.
    return min(candidates, key=END_OF_TURN_TOKENS.__contains__, default=None)


def _start(spec: Spec, vocab: dict[str, int], declared: Declared, wanted: bool | str, name: str) -> int:
    if isinstance(wanted, str):
        if wanted not in _specials(spec):
            raise UserError(
                f"{name} has no special token {wanted!r}. Correct [tokenizer] bos, or list that token in "
                f"add_special_tokens. {_candidates(spec)}"
            )
        return vocab[wanted]
    adds_start = declared.config.get("add_bos_token")
    if not wanted or adds_start is False:
        return -1
    if starts := template_ids(spec).starts:
        return starts[0]
    return vocab.get(declared.token("bos_token") or "", -1) if adds_start else -1


def _specials(spec: Spec) -> list[str]:
    return [token["content"] for token in spec.get("added_tokens") or [] if token.get("special")]


def _candidates(spec: Spec) -> str:
    return f"Its special tokens are: {listing(found)}." if (found := _specials(spec)) else "It has no special tokens."
