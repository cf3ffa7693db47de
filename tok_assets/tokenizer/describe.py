"""Turn a tokenizer's JSON, however it was obtained, into a `Tokenizer`: apply the settings, and work out its facts.

Every cold build waits for this, so the model is not compiled here, and its merges need not even be parsed.
"""

import base64
from typing import Literal, TypedDict

import msgspec

from tok_assets.errors import UserError
from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.auto_tokenizer import config_text
from tok_assets.tokenizer.declared import Declared
from tok_assets.tokenizer.framing import Frame, choose_frame, token_of, with_note
from tok_assets.tokenizer.model import LARGE_JSON_BYTES, Facts, Tokenizer
from tok_assets.tokenizer.settings import MAX_VOCAB_SIZE, TokenizerSettings
from tok_assets.tokenizer.spec import Spec, exact_json, model_type, parse_outline, steps_of
from tok_assets.tokenizer.text_options import with_text_options
from tok_assets.tokenizer.vocabulary import vocabulary_fingerprint, vocabulary_of


class _Model(TypedDict, total=False):
    type: Literal["BPE", "Unigram", "WordPiece", "WordLevel"]
    unk_token: str | None
    unk_id: int | None
    continuing_subword_prefix: str | None
    end_of_word_suffix: str | None
    max_input_chars_per_word: int
    fuse_unk: bool | None
    byte_fallback: bool | None
    ignore_merges: bool | None


class _Step(TypedDict, total=False):
    """tokenizers 1.x takes a default for a switch of the wrong type, and the lanes would not."""

    use_regex: bool
    add_prefix_space: bool | None
    invert: bool
    split: bool | None
    clean_text: bool
    handle_chinese_chars: bool
    strip_accents: bool | None
    lowercase: bool


class _AddedToken(msgspec.Struct):
    id: int
    content: str
    special: bool = False
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


def describe(spec: Spec, settings: TokenizerSettings, name: str, declared: Declared | None = None) -> Tokenizer:
    """`name` is what messages call the tokenizer, and `declared` is what the files beside it say."""
    declared = declared or Declared()
    spec = with_text_options(spec, settings)
    _check_steps(spec, name)
    _check_model(spec, name)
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


def _check_model(spec: Spec, name: str) -> None:
    """The engines each make something else of a value of the wrong type, and would give different ids."""
    try:
        msgspec.convert(spec["model"], _Model)
        msgspec.convert(spec.get("added_tokens") or [], list[_AddedToken])
        if model_type(spec) == "BPE" and "merges" not in spec["model"]:
            raise msgspec.ValidationError("it has no merges")
        is_list = model_type(spec) == "Unigram"
        msgspec.convert(spec["model"]["vocab"], list[tuple[str, float]] if is_list else dict[str, int])
    except msgspec.ValidationError as error:
        raise UserError(f"{name}: its model or added tokens cannot be read ({error}). Download it again.") from None


def _check_steps(spec: Spec, name: str) -> None:
    """Let the library check all but the model: the normalizer, pre-tokenizer, template and decoder."""
    try:
        for step in (*steps_of(spec.get("normalizer")), *steps_of(spec.get("pre_tokenizer"))):
            msgspec.convert(step, _Step)
            if step["type"] == "Split" and not isinstance(step.get("behavior"), str):
                raise ValueError("a Split step has no behavior")
            # The library reserves twice the size that this table states, and aborts if it cannot have that much.
            table = base64.b64decode(step.get("precompiled_charsmap") or "")
            if int.from_bytes(table[:4], "little") > len(table):
                raise ValueError("its normalizer's table is damaged")
        Compiled(exact_json(spec | {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": []}))
    except Exception as error:  # The library raises plain exceptions.
        raise UserError(f"{name}: not a usable tokenizer ({error!s:.300}). Check [tokenizer] load.") from None
