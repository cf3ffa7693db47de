"""Train a byte-level BPE. ffbpe finds the merges; the JSON is built here."""

import dataclasses
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path

import ffbpe
import numpy as np

from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.runtime.pool import Pool, batched
from tok_assets.sources.conversations import words_of
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.declared import Declared
from tok_assets.tokenizer.describe import describe
from tok_assets.tokenizer.loss import BYTE_TOKENS
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.patterns import NAMED, pre_tokenizer, regex_of
from tok_assets.tokenizer.pieces import word_borders
from tok_assets.tokenizer.settings import TokenizerSettings, TrainSettings
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec, byte_level_bpe, compile_spec, new_spec, template
from tok_assets.tokenizer.words import count_words

PIECE_BYTES = 1 << 16  # Long documents are sampled in pieces, so that one book cannot fill the sample.

Sample = Callable[[], Iterator[tuple[bytes, bool]]]  # Yields pieces of text, and whether each starts its document.

_never_freed: list[object] = []  # Taking a trainer apart would add 0.3 s to a process that is about to end.


def train(corpora: list[Corpus], settings: TokenizerSettings, pool: Pool, notice: Callable[[str], None]) -> Tokenizer:
    """Train on `corpora`. `notice` is told if they are too small for the vocabulary."""
    assert settings.train is not None
    more = (*settings.train.special_tokens, *settings.add_special_tokens)
    options = dataclasses.replace(settings.train, special_tokens=more)
    settings = dataclasses.replace(settings, train=options)
    # A bad setting should stop the run before the training. The separator, though, may be a learned token.
    _assemble([], [], dataclasses.replace(settings, separator=None))
    if not (n_bytes := sum(corpus.n_bytes for corpus in corpora)):
        raise UserError("There is no training text to train a tokenizer on. Add some, or set [tokenizer] load.")
    try:
        tokenizer, n_merges = pool.apart(functools.partial(_train, corpora, n_bytes, settings, os.getpid()), n_bytes)
    except BrokenExecutor:
        raise UserError("Training was killed, most likely for lack of memory. Lower sample_bytes.") from None
    if (n_tokens := 256 + n_merges + len(options.specials)) < options.vocab_size:
        notice(
            f"The training text is too small for vocab_size = {options.vocab_size}: it gives a smaller vocabulary, "
            f"of {n_tokens} tokens. For more, add text or lower min_frequency."
        )
    return tokenizer


def _train(corpora: list[Corpus], n_bytes: int, settings: TokenizerSettings, caller_pid: int) -> tuple[Tokenizer, int]:
    """Return the tokenizer, and how many merges it has."""
    options = settings.train
    assert options is not None
    regex, share = regex_of(settings.pattern or "gpt2"), options.sample_bytes / n_bytes
    # Pieces end where GPT-2's words do. Another pattern's words may not, so text is then cut only to be sampled.
    piece_bytes = PIECE_BYTES if regex == NAMED["gpt2"] or share < 1 else sys.maxsize

    def sample() -> Iterator[tuple[bytes, bool]]:
        return _draw_evenly((words_of(text) for corpus in corpora for text in corpus.texts()), share, piece_bytes)

    merges = _learn_merges(_prepared(sample, settings), regex, options, is_apart=os.getpid() != caller_pid)
    learned = list(dict.fromkeys(left + right for left, right in merges))
    tokenizer = _assemble(learned, merges, settings)
    if options.sort_by_frequency:
        counts = _count_ids(sample, tokenizer)[256 : 256 + len(learned)]
        tokenizer = _assemble([learned[at] for at in np.argsort(-counts, kind="stable")], merges, settings)
    return tokenizer, len(merges)


def _draw_evenly(texts: Iterable[bytes], share: float, piece_bytes: int) -> Iterator[tuple[bytes, bool]]:
    """Take a piece whenever the sample has fallen behind its share of the text so far."""
    seen = taken = 0
    for text in texts:
        start = 0
        for stop in word_borders(text, piece_bytes):
            if taken <= share * seen:
                taken += stop - start
                yield text[start:stop], start == 0
            seen += stop - start
            start = stop


def _prepared(sample: Sample, settings: TokenizerSettings) -> Iterator[bytes]:
    """Yield the sample as the finished tokenizer will see it."""
    lowercase = _library_lowercase() if settings.lowercase else None
    for piece, is_first in sample():
        text = lowercase(piece) if lowercase else piece
        if is_first and settings.add_prefix_new_line:
            text = b"\n" + text
        if is_first and settings.add_prefix_space and not text.startswith(b" "):
            text = b" " + text
        yield text


def _library_lowercase() -> Callable[[bytes], bytes]:
    """Return the library's lower-casing, which differs from `str.lower`.

    A normalizer cannot be run alone, but a tokenizer that has only byte tokens echoes its normalizer's output.
    """
    vocab = {token: byte for byte, token in enumerate(BYTE_TOKENS)}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
    echo = compile_spec(new_spec(model, normalizer={"type": "Lowercase"}))

    def lowercase(text: bytes) -> bytes:
        if text.isascii():
            return text.lower()
        return echo.encode([text.decode()])[0].astype(np.uint8).tobytes()

    return lowercase


def _learn_merges(texts: Iterator[bytes], regex: str, options: TrainSettings, *, is_apart: bool) -> list[list[str]]:
    trainer = ffbpe.BpeTrainer(
        [],
        unit="byte",
        initial_alphabet="byte_level",
        tie_break="smallest_pair_id",  # With this alphabet, the merges are those of tokenizers 0.23.
        bigram_cutoff_freq=options.min_frequency,
    )
    if regex == NAMED["gpt2"]:
        trainer.add_words(count_words(texts))
    else:
        words = ffbpe.PreTokenizer([], pat_str=regex).word_counter()
        words.add_source(text.decode() for text in texts)
        trainer.add_word_counter(words)
    trainer.train(options.vocab_size - len(options.specials))
    if is_apart:
        _never_freed.append(trainer)
    with tempfile.TemporaryDirectory() as folder:  # The library hands out its merges as a file only.
        trainer.validate_model().save_merges_txt(Path(folder, "merges"), format="gpt2")
        lines = Path(folder, "merges").read_text("utf-8").split("\n")
    return [line.split(" ")[:2] for line in lines if line]


def _assemble(learned: list[str], merges: list[list[str]], settings: TokenizerSettings) -> Tokenizer:
    """Ids go to the bytes, the learned tokens, the special tokens and the padding, in that order."""
    options = settings.train
    assert options is not None
    ordinary = [*BYTE_LETTERS.values(), *learned]
    if taken := set(options.specials) & set(ordinary):
        raise UserError(f"The special token {min(taken)!r} is also ordinary text. Give it a spelling such as <|name|>.")
    n_fillers = -(len(ordinary) + len(options.specials)) % options.pad_vocab_to
    specials = [*options.specials, *(f"<|filler_{n}|>" for n in range(n_fillers))]
    vocab = {token: token_id for token_id, token in enumerate([*ordinary, *specials])}
    spec: Spec = byte_level_bpe(vocab, merges, specials) | {"pre_tokenizer": pre_tokenizer(settings.pattern)}
    start = [vocab[options.bos_token]] if options.bos_token not in (None, options.eos_token) else []
    # The pair template names the end token, so the file alone says what separates documents.
    pair: list[str | int] = [*start, "A", vocab[options.eos_token], *start, "B"]
    spec["post_processor"] = template([*start, "A"], pair, dict(enumerate(vocab)))
    if options.unk_token:
        spec["model"]["unk_token"] = options.unk_token
    return describe(spec, settings, "trained BPE", Declared({"pad_token": options.pad_token}))


def _count_ids(sample: Sample, tokenizer: Tokenizer) -> np.ndarray:
    counts = np.zeros(tokenizer.vocab_size, np.int64)
    for batch in batched((piece for piece, _ in sample()), len):
        counts += np.bincount(tokenizer.encoder.encode_batch(Texts.of(batch)).tokens, minlength=len(counts))
    return counts
