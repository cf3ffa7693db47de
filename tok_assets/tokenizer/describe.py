"""Turn a tokenizer's JSON, however it was obtained, into a `Tokenizer`: apply the settings, and work out its facts.

Every cold build waits for this, so the model is not compiled here, and its merges need not even be parsed.
"""

import msgspec

from tok_assets.errors import UserError
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.auto_tokenizer import config_text
from tok_assets.tokenizer.declared import Declared
from tok_assets.tokenizer.framing import Frame, choose_frame, token_of, with_note
from tok_assets.tokenizer.model import LARGE_JSON_BYTES, Facts, Tokenizer
from tok_assets.tokenizer.settings import MAX_VOCAB_SIZE, TokenizerSettings
from tok_assets.tokenizer.spec import Spec, exact_json, model_type, parse_outline
from tok_assets.tokenizer.text_options import with_text_options
from tok_assets.tokenizer.vocabulary import vocabulary_fingerprint, vocabulary_of


def describe(spec: Spec, settings: TokenizerSettings, name: str, declared: Declared | None = None) -> Tokenizer:
    """`name` is what messages call the tokenizer, and `declared` is what the files beside it say."""
    declared = declared or Declared()
    spec = with_text_options(spec, settings)
    _check_steps(spec, name)
    if not (vocab := vocabulary_of(spec)):
        raise UserError(f"{name}: the vocabulary is empty. Check [tokenizer] load.")
    if min(vocab.values()) < 0 or max(vocab.values()) >= MAX_VOCAB_SIZE:
        raise UserError(f"{name}: a token's id is not from 0 to {MAX_VOCAB_SIZE - 1:,}. Correct that id.")
    spec, frame = choose_frame(spec, vocab, declared, settings, name)
    model, json = spec["model"], msgspec.json.encode(with_note(spec, vocab, frame))
    facts = Facts(
        name=name,
        vocab_size=max(vocab.values()) + 1,
        vocabulary=vocabulary_fingerprint(spec, vocab),
        separator=frame.separator,
        separator_token=token_of(frame.separator, spec, vocab, name),
        bos=frame.bos,
        unknown=model["unk_id"] if model.get("unk_id") is not None else vocab.get(model.get("unk_token"), -1),
        needs_threads=model_type(spec) == "Unigram" and len(json) > LARGE_JSON_BYTES,
        declared_end=declared.token("eos_token"),
        declared_start=declared.token("bos_token"),
        config=config_text(spec, vocab, frame, declared),
    )
    return Tokenizer(json, facts, settings.lossy)


def self_contained(tokenizer: Tokenizer) -> bytes:
    """Return JSON that, loaded alone, gives this tokenizer's separator and start token.

    That is `tokenizer.json`, except for some tokenizers that release 0.1.0 stored.
    """
    spec, facts = parse_outline(tokenizer.json), tokenizer.facts
    return msgspec.json.encode(with_note(spec, vocabulary_of(spec), Frame(facts.separator, facts.bos)))


def _check_steps(spec: Spec, name: str) -> None:
    """Let the library check all but the model: the normalizer, pre-tokenizer, template and decoder."""
    try:
        Compiled(exact_json(spec | {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": []}))
    except Exception as error:  # The library raises plain exceptions.
        raise UserError(f"{name}: not a usable tokenizer ({error!s:.300}). Check [tokenizer] load.") from None
