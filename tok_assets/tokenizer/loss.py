"""Counts the text that a tokenizer drops.

A BPE with no unknown token leaves out each character that its vocabulary lacks, and says nothing. Other kinds of model
write their unknown token, or fail.
"""

import functools
from collections.abc import Iterable

from tok_assets.runtime.tokenizers_library import Compiled
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec, exact_json, model_type, steps_of

UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]  # No text holds any other.
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_CALL_CHARS = 1 << 20


def may_drop_text(spec: Spec) -> bool:
    model = spec["model"]
    if model_type(spec) != "BPE" or model.get("unk_token") is not None:
        return False
    if model.get("byte_fallback") and all(BYTE_TOKENS[byte] in model["vocab"] for byte in UTF8_BYTES):
        return False
    return not _is_byte_level(spec) or len(_kept_bytes(spec)) < len(UTF8_BYTES)


class LossCounter:
    """Encodes with a copy of the tokenizer that has no merges, and writes a low id for each byte that it would drop."""

    def __init__(self, spec: Spec, *, parses_special: bool) -> None:
        model = spec["model"]
        # A byte-level vocabulary has a letter for each byte, so there the unknown token counts bytes too.
        counts_letters = _is_byte_level(spec) or _has_affixes(model) or model.get("byte_fallback")
        marks = ["\0lost\0"] if counts_letters else BYTE_TOKENS
        vocab = {token: at for at, token in enumerate(dict.fromkeys([*marks, *model["vocab"]]))}
        marking = {"unk_token": marks[0], "fuse_unk": False} if counts_letters else {"byte_fallback": True}
        model = model | marking | {"type": "BPE", "vocab": vocab, "merges": []}
        self._json = exact_json(spec | {"model": model, "post_processor": None})
        self._n_marks = len(marks)
        self._parses_special = parses_special
        self._kept_bytes = b"" if steps_of(spec.get("normalizer")) else _kept_bytes(spec)

    def may_lose(self, text: bytes) -> bool:
        """Whether `text` needs counting. This rules out most text for a vocabulary that lacks only a few rare bytes."""
        return bool(text.translate(None, self._kept_bytes))

    def count(self, texts: Iterable[bytes]) -> int:
        """Return how many bytes of these texts get no id."""
        n_lost = 0
        for text in map(bytes.decode, filter(self.may_lose, texts)):
            for at in range(0, len(text), _CALL_CHARS):
                (ids,) = self._compiled.encode([text[at : at + _CALL_CHARS]])
                n_lost += int((ids < self._n_marks).sum())
        return n_lost

    @functools.cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self._json, parse_special=self._parses_special)


def _kept_bytes(spec: Spec) -> bytes:
    """The bytes that are sure to get an id wherever they stand."""
    model = spec["model"]
    if not _is_byte_level(spec):
        return b""
    prefix, suffix = model.get("continuing_subword_prefix") or "", model.get("end_of_word_suffix") or ""
    forms = {(before, after) for before in ("", prefix) for after in ("", suffix)}
    return bytes(
        byte
        for byte in UTF8_BYTES
        if all(before + BYTE_LETTERS[byte] + after in model["vocab"] for before, after in forms)
    )


def _is_byte_level(spec: Spec) -> bool:
    steps = steps_of(spec.get("normalizer")) + steps_of(spec.get("pre_tokenizer"))
    return any(step["type"] == "ByteLevel" for step in steps)


def _has_affixes(model: Spec) -> bool:
    return bool(model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
