"""From a tokenizer's JSON to its facts: above all, which token separates documents."""

import msgspec

from tok_assets.errors import UserError, listing
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.sources.settings import END_OF_TEXT
from tok_assets.tokenizer.model import LARGE_JSON_BYTES, Facts, Tokenizer
from tok_assets.tokenizer.settings import TokenizerSettings
from tok_assets.tokenizer.spec import Spec, compile_spec, model_type, special_token, with_text_options

END_OF_TEXT_TOKENS = (END_OF_TEXT, "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "[EOS]", "[SEP]")
END_OF_TURN_TOKENS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|end|>", "<|return|>", "<|eot|>")


def describe(spec: Spec, settings: TokenizerSettings, name: str, declared_end: str | None = None) -> Tokenizer:
    """Apply the settings to `spec`. `declared_end` is the `eos_token` of a tokenizer_config.json beside it."""
    try:
        spec = with_text_options(spec, settings)
        compiled = compile_spec(spec)
        starts, ends = _template_ids(compiled)
    except UserError:
        raise
    except Exception as error:  # The library raises plain exceptions.
        raise UserError(f"{name}: not a usable tokenizer ({error!r:.300}). Check [tokenizer] load.") from None
    vocab = compiled.vocab()
    if not vocab:
        raise UserError(f"{name}: the vocabulary is empty. Check [tokenizer] load.")
    added = spec.get("added_tokens") or []
    specials = [token["content"] for token in added if token.get("special")]
    framing = {token_id: _token_of(token_id, spec, vocab, name) for token_id in (*ends, *starts)}
    separator = settings.separator or _own_separator([*map(framing.get, ends), declared_end], vocab)
    if separator not in vocab:
        problem = f"has no token {separator!r}" if separator else "has no end-of-text token"
        candidates = f"Its special tokens are: {listing(specials)}." if specials else "It has no special tokens."
        raise UserError(f"{name} {problem}. Set [tokenizer] separator to the token between documents. {candidates}")
    assert separator is not None
    _token_of(vocab[separator], spec, vocab, name)
    if not settings.separator:
        framing[vocab[separator]] = separator
    # Only a token that is listed as special is kept from being spelled by text.
    unlisted = sorted(framing.keys() - {token["id"] for token in added})
    spec = spec | {"added_tokens": [*added, *(special_token(framing[n], n) for n in unlisted)]}
    model, json = spec["model"], msgspec.json.encode(spec)
    facts = Facts(
        name=name,
        vocab_size=max(vocab.values()) + 1,
        vocabulary=fingerprint(vocab),
        separator=vocab[separator],
        separator_token=separator,
        bos=starts[0] if settings.bos and starts and starts[0] != vocab[separator] else -1,
        unknown=model["unk_id"] if model.get("unk_id") is not None else vocab.get(model.get("unk_token"), -1),
        needs_threads=model_type(spec) == "Unigram" and len(json) > LARGE_JSON_BYTES,
    )
    return Tokenizer(json, facts, settings.lossy)


def _token_of(token_id: int, spec: Spec, vocab: dict[str, int], name: str) -> str:
    """The one token with this id, in the file and in the library.

    The library ignores the id written beside an added token, and counts on from the size of the model. It does not
    check a template's ids, and its `id_to_token` gives an added token as the normalizer leaves it.
    """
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


def _template_ids(compiled: Compiled) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer's own template puts before a text, and those after or between texts."""
    bare, single = compiled.encode(["a"])[0].tolist(), compiled.encode_with_template("a")
    start = next(at for at in range(len(single) + 1) if single[at : at + len(bare)] == bare)
    starts, ends = single[:start], single[start + len(bare) :]
    return starts, ends or [
        token_id for token_id in compiled.encode_with_template(("a", "a")) if token_id not in single
    ]


def _own_separator(declared: list[str | None], vocab: dict[str, int]) -> str | None:
    """A chat model declares its end-of-turn token, but was pretrained with another between documents."""
    candidates = [token for token in (*declared, *END_OF_TEXT_TOKENS) if token in vocab]
    return min(candidates, key=END_OF_TURN_TOKENS.__contains__, default=None)
