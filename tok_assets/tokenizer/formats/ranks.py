"""Lists of byte strings by rank: tiktoken's files, and Mistral's tekken.json."""

import binascii
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tok_assets.errors import UserError
from tok_assets.sources.settings import END_OF_TEXT
from tok_assets.tokenizer.files import read_json, read_text
from tok_assets.tokenizer.formats.merges import merges_of
from tok_assets.tokenizer.loss import UTF8_BYTES
from tok_assets.tokenizer.patterns import pre_tokenizer
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec, byte_letters, byte_level_bpe, template

TIKTOKEN_START = re.compile(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/]+=* \d+\r?\n")

_FILL_IN = {"<|fim_prefix|>": 100258, "<|fim_middle|>": 100259, "<|fim_suffix|>": 100260}
# A .tiktoken file holds no pattern and no special tokens. These are OpenAI's, by the start of the file's SHA-256.
_PUBLISHED = {
    "306cd27f03c1a714": ("gpt2", {END_OF_TEXT: 50256}),  # r50k_base
    "94b5ca7dff4d0076": ("gpt2", {END_OF_TEXT: 50256}),  # p50k_base
    "223921b76ee99bde": ("cl100k", {END_OF_TEXT: 100257, **_FILL_IN, "<|endofprompt|>": 100276}),  # cl100k_base
    "446a9538cb6c348e": ("o200k", {END_OF_TEXT: 199999, "<|endofprompt|>": 200018}),  # o200k_base
}
_MOST_SPECIALS = 1 << 16  # Mistral has a thousand. Each gets a name, whether or not the file lists it.
# A tekken.json that lists no special tokens has these.
_TEKKEN_SPECIALS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


class _TekkenToken(msgspec.Struct, gc=False):
    rank: int
    token_bytes: bytes


class _TekkenSpecial(msgspec.Struct):
    rank: int
    token_str: str


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[_TekkenToken]
    special_tokens: list[_TekkenSpecial] | None = None


def from_tiktoken(path: Path, pattern: str | None) -> Spec:
    text, ranks = read_text(path), []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                token, rank = line.split()
                ranks.append((binascii.a2b_base64(token, strict_mode=True), int(rank)))
        except ValueError:
            raise UserError(f"{path}:{number}: not a token in base64 and its rank. Download the file again.") from None
    own_pattern, specials = _PUBLISHED.get(hashlib.sha256(f"{text.strip()}\n".encode()).hexdigest()[:16], (None, {}))
    if not (pattern := pattern or own_pattern):
        raise UserError(
            f"{path} does not say how it divides text into words. Set [tokenizer] pattern to the one that it was made "
            'with: "gpt2", "cl100k", "o200k", "llama3", or a regular expression.'
        )
    return _ranked_bpe(ranks, specials, pattern, path)


def from_tekken(path: Path) -> Spec:
    """The special tokens take the first ids, and the ranks follow, up to the size that the file's config gives."""
    tekken: _Tekken = read_json(path, msgspec.json.Decoder(_Tekken).decode)
    n_specials = tekken.config.default_num_special_tokens
    if not 0 <= n_specials <= _MOST_SPECIALS or tekken.config.default_vocab_size - n_specials > len(tekken.vocab):
        raise UserError(f"{path}: the sizes in its config do not fit its vocabulary. Download the file again.")
    names = {token.rank: token.token_str for token in tekken.special_tokens or ()}
    names = names or dict(enumerate(_TEKKEN_SPECIALS.split()))
    specials = {names.get(token_id, f"<SPECIAL_{token_id}>"): token_id for token_id in range(n_specials)}
    used = tekken.vocab[: tekken.config.default_vocab_size - n_specials]
    ranks = ((token.token_bytes, token.rank + n_specials) for token in used)
    spec = _ranked_bpe(ranks, specials, tekken.config.pattern, path)
    if (start := specials.get("<s>")) is not None:
        spec["post_processor"] = template([start, "A"], [start, "A", start, "B"], {start: "<s>"})
    return spec


def _ranked_bpe(ranks: Iterable[tuple[bytes, int]], specials: dict[str, int], pattern: str, path: Path) -> Spec:
    pairs = sorted(ranks, key=lambda pair: pair[1])
    ordinary = {byte_letters(token): token_id for token, token_id in pairs}
    vocab = ordinary | specials
    has_bytes = all(BYTE_LETTERS[byte] in ordinary for byte in UTF8_BYTES)
    if not has_bytes or len(set(vocab.values())) != len(pairs) + len(specials):
        raise UserError(f"{path}: it lacks some bytes, or lists a token or a rank twice. Download the file again.")
    spec = byte_level_bpe(vocab, merges_of(ordinary, ordinary), specials)
    spec["model"]["ignore_merges"] = True  # tiktoken looks a whole word up before it merges.
    return spec | {"pre_tokenizer": pre_tokenizer(pattern)}
