"""A SentencePiece .model file, BPE or Unigram, with the ids that the sentencepiece library gives.

docs/tokenizers.md lists two differences that a tokenizer.json cannot avoid.
"""

import base64
import re
from collections import Counter
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor

from tok_assets.errors import UserError
from tok_assets.tokenizer.declared import Declared
from tok_assets.tokenizer.files import Files, read_bytes
from tok_assets.tokenizer.formats import sentence_piece_schema as schema
from tok_assets.tokenizer.formats.merges import merges_of
from tok_assets.tokenizer.spec import PREPEND_SPACE, Spec, new_spec, replace_step, special_token, split_step

_Pieces = list[tuple[str, float, int]]  # The spelling, score and kind of each piece, in the order of their ids.

# These classes of transformers shift the .model file's ids, or change the text before they pass it on.
_CLASSES_WITH_OTHER_IDS = re.compile("Albert|Barthez|Bartpho|Camembert|M2M100|Marian|MBart|Nllb|Pegasus|XGLM|XLM|XLNet")
_NEVER = -1e4  # As the score of a Unigram piece, this keeps text from spelling it.


def from_sentencepiece(files: Files, declared: Declared) -> tuple[Spec, Declared]:
    """Return the tokenizer, and `declared` with the roles that the file gives its tokens."""
    proto = _read(files, declared)
    trainer, options = proto.trainer_spec, proto.normalizer_spec
    if declared.config.get("add_prefix_space") is False:
        options.add_dummy_prefix = False
    pieces: _Pieces = [(piece.piece, piece.score, piece.type) for piece in proto.pieces]
    if any(kind == schema.UNUSED for _, _, kind in pieces):
        raise UserError(f"{files.main} has pieces that are switched off, which tokenizers cannot do. Load another.")
    if doubtful := _doubtful_piece(pieces, is_bpe=trainer.model_type == schema.BPE):
        raise UserError(f"{files.main}: tokenizers would not give the piece {doubtful!r} its id. Load another.")
    spec = _bpe(pieces, has_prefix=options.add_dummy_prefix) if trainer.model_type == schema.BPE else _unigram(pieces)
    spec["model"]["byte_fallback"] = trainer.byte_fallback
    specials = {piece: at for at, (piece, _, kind) in enumerate(pieces) if kind in (schema.CONTROL, schema.UNKNOWN)}
    spec["added_tokens"] = [*(special_token(*special) for special in specials.items()), *spec["added_tokens"]]
    spec["normalizer"] = {"type": "Sequence", "normalizers": _normalizers(options)}
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if options.add_dummy_prefix else []
    decoders = [replace_step("String", "▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *strip]
    spec["decoder"] = {"type": "Sequence", "decoders": decoders}
    roles = {"eos_token": trainer.eos_piece, "bos_token": trainer.bos_piece, "pad_token": trainer.pad_piece}
    roles = {role: piece for role, piece in roles.items() if piece in specials}
    return spec, declared.with_defaults(**roles, add_bos_token="bos_token" in roles)


def _read(files: Files, declared: Declared) -> Any:
    path, proto = files.main, schema.new_model()
    try:
        proto.ParseFromString(content := read_bytes(path))
    except DecodeError:
        proto.Clear()
    # The normalizer comes last in the file, so one that was cut short lacks it.
    if not proto.HasField("normalizer_spec") or all(piece.type != schema.UNKNOWN for piece in proto.pieces):
        raise UserError(f"{path}: not a whole SentencePiece model. Download it again, or check the path.")
    try:
        SentencePieceProcessor(model_proto=content)
    except (RuntimeError, ValueError, OSError) as error:  # A piece is listed twice, for example, or a byte is missing.
        raise UserError(f"{path}: sentencepiece cannot load it ({error!s:.300}). Download it again.") from None
    if (
        proto.trainer_spec.model_type not in (schema.BPE, schema.UNIGRAM)
        or proto.trainer_spec.treat_whitespace_as_suffix
        or not proto.normalizer_spec.escape_whitespaces
    ):
        raise UserError(f"{path} is not a BPE or Unigram model with `▁` before its words. Load another tokenizer.")
    if not files.is_named and _CLASSES_WITH_OTHER_IDS.match(kind := str(declared.config.get("tokenizer_class"))):
        raise UserError(
            f"{path} belongs to a {kind}, whose ids differ from the file's own. Load that model's tokenizer.json, "
            "or name this file itself to get the ids of sentencepiece."
        )
    return proto


def _doubtful_piece(pieces: _Pieces, *, is_bpe: bool) -> str | None:
    """Find a piece that is listed twice, or that sentencepiece merges from a character that is no ordinary piece."""
    if repeated := [piece for piece, count in Counter(piece for piece, _, _ in pieces).items() if count > 1]:
        return repeated[0]
    normal = {piece for piece, _, kind in pieces if kind == schema.NORMAL and is_bpe}
    lacking = {*"".join(normal)} - normal - {piece for piece, _, kind in pieces if kind == schema.USER_DEFINED}
    merges = merges_of(sorted(normal), normal | lacking) if lacking else []
    return next((left + right for left, right in merges if left in lacking or right in lacking), None)


def _normalizers(options: Any) -> list[Spec]:
    steps = []
    if charsmap := options.precompiled_charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
        if "nfkc" in options.name:  # Alone, tokenizers' step loses the marks of decomposed Korean, kana and Vietnamese.
            steps = [{"type": "NFC"}, *steps, {"type": "NFC"}]
    if options.remove_extra_whitespaces:
        steps += [replace_step("Regex", " {2,}", " "), replace_step("Regex", r"\A | \z", "")]
    if options.add_dummy_prefix:
        steps.append(PREPEND_SPACE)
    return [*steps, replace_step("String", " ", "▁")]


def _bpe(pieces: _Pieces, *, has_prefix: bool) -> Spec:
    scores = {piece: score for piece, score, kind in pieces if kind == schema.NORMAL}
    # Runs of spaces share one score, and sentencepiece then merges the leftmost pair: the run grows from its start.
    merges = merges_of(sorted(scores, key=lambda piece: (-scores[piece], -len(piece))), scores)
    vocab = {piece: at for at, (piece, _, _) in enumerate(pieces)}
    unknown = next(piece for piece, _, kind in pieces if kind == schema.UNKNOWN)
    spec = new_spec({"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": unknown, "fuse_unk": True})
    whole = sorted((piece for piece, _, kind in pieces if kind == schema.USER_DEFINED), key=len, reverse=True)
    if whole and has_prefix:  # As added tokens, these would get a prefix space after them, which sentencepiece lacks.
        literals = "|".join(re.sub(r"[][\\.*+?^$|(){}]", r"\\\g<0>", piece) for piece in whole)
        if not any("<0" in piece or "0x" in piece for piece in scores):
            literals += r"|(?<=<)0(?=x..>)"  # Or the text `<0x41>` between two of them would be looked up as a byte.
        spec["pre_tokenizer"] = split_step("Regex", literals)
        spec["model"]["ignore_merges"] = True
    else:
        flags = {"special": False, "normalized": True}
        spec["added_tokens"] = [special_token(piece, vocab[piece]) | flags for piece in whole]
    return spec


def _unigram(pieces: _Pieces) -> Spec:
    fixed = {schema.BYTE: _NEVER, schema.USER_DEFINED: 0.0}  # sentencepiece ignores the scores stored for these.
    vocab = [(piece, fixed.get(kind, score)) for piece, score, kind in pieces]
    unknown = next(at for at, (_, _, kind) in enumerate(pieces) if kind == schema.UNKNOWN)
    spec = new_spec({"type": "Unigram", "vocab": vocab, "unk_id": unknown})
    if not any("▁" in piece[1:] for piece, _ in vocab):  # Then no piece spans words, and they can be encoded apart.
        spec["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": True}
    return spec
