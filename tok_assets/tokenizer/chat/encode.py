"""From stored conversations to ids and a mask. A token is learned if any of its text is, as in transformers.

The fast engines give no offsets, but the tokens' own sizes do, wherever the tokens spell the text as it stands. Where
the tokenizer adds, drops or changes text, a place is found by encoding all that comes before it.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.sources.conversations import parse, text_of
from tok_assets.sources.documents import BORDER, Texts
from tok_assets.tokenizer.chat.options import ChatOptions
from tok_assets.tokenizer.chat.render import Renderer, renderer_for
from tok_assets.tokenizer.chat.sandbox import ChatError
from tok_assets.tokenizer.chat.spellings import Spellings
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.spec import BYTE_LETTERS, Spec, model_vocabulary, parse_outline, steps_of

Bytes = npt.NDArray[np.uint8]

BATCH_BYTES = 1 << 19  # The arrays for this much text stay in the processor's cache.


class Masked(NamedTuple):
    """Conversations as `SEP ids SEP ids ...`."""

    tokens: Ids
    docs: Int64s
    mask: Bytes
    n_lost: int  # Bytes of text that the tokenizer dropped.


class _Rendered(NamedTuple):
    stretches: list[bytes]
    has_aliases: bool


class ChatEncoder:
    """`encoder` must parse special tokens, and write no start token of its own."""

    def __init__(self, encoder: Encoder) -> None:
        spec = parse_outline(encoder.json)
        self._encoder = encoder
        self._spellings = Spellings(encoder.json, spec["added_tokens"], encoder.facts.separator)
        self._sizes, self._first_bytes = _token_texts(spec, encoder.facts.vocab_size)

    def encode(self, documents: Iterable[bytes], options: ChatOptions) -> Masked:
        renderer, n_bytes = renderer_for(options), 0
        batch: list[_Rendered] = []
        done: list[Masked] = []
        for number, document in enumerate(documents):
            if n_bytes > BATCH_BYTES:
                done.append(self._encode(batch))
                batch, n_bytes = [], 0
            try:
                batch.append(self._render(document, renderer))
            except (ChatError, RecursionError) as cause:
                error = cause if isinstance(cause, ChatError) else ChatError("It is nested too deeply. Remove it.")
                error.number = number
                raise error from None
            n_bytes += len(document)
        tokens, docs, masks, lost = zip(*done, self._encode(batch), strict=True)
        docs = tuple(map(np.add, docs, itertools.accumulate(map(len, tokens), initial=0)))
        return Masked(np.concatenate(tokens), np.concatenate(docs), np.concatenate(masks), sum(lost))

    def _render(self, document: bytes, renderer: Renderer) -> _Rendered:
        conversation = parse(document)
        if b'"tool_calls":' in document and b"\\\\" in document:  # An escape in JSON text can hide a special token.
            conversation = renderer.template_for(conversation).with_adapted_calls(conversation)
            document = msgspec.json.encode(conversation)
        stretches = renderer.stretches(conversation)
        if renderer.writes_start_token and not (stretches[0] or stretches[1]).startswith(renderer.start_token):
            raise ChatError("The chat template writes no start token for it, as it does for others. Make it do so.")
        may_spell = self._spellings.may_start_in(document)
        if may_spell and any(words.encode() in document for words in renderer.erased):
            for message in conversation["messages"]:
                self._spellings.refuse_hidden(text_of(message), renderer.erased)
        has_aliases = False
        may_spell = may_spell and self._spellings.may_be_in(document)
        if may_spell and (defused := self._spellings.defused(conversation)) != conversation:
            stretches, has_aliases = self._spellings.with_aliases(stretches, renderer.stretches(defused)), True
        try:
            return _Rendered([*map(str.encode, stretches)], has_aliases)
        except UnicodeEncodeError:
            raise ChatError("The chat template writes a lone surrogate. Check [tokenizer] chat_template.") from None

    def _encode(self, batch: list[_Rendered]) -> Masked:
        texts = Texts.of([b"".join(each.stretches) for each in batch])
        tokens, docs = self._encoder.encode_batch(texts)
        n_lost = self._encoder.count_lost(texts)

        # The separator takes the place of the border, so that the tokens' places are those in `texts.data`.
        sizes, first_bytes = self._sizes.take(indices := tokens.astype(np.intp)), self._first_bytes.take(indices)
        sizes[docs], first_bytes[docs] = len(BORDER), BORDER[0]
        text_sizes = texts.sizes + len(BORDER)
        shortfalls = text_sizes - np.add.reduceat(sizes, docs)
        sizes[np.append(docs[1:], len(tokens)) - 1] += shortfalls  # This keeps the next text in its place.
        ends = np.cumsum(sizes)
        starts = ends - sizes
        is_misplaced = np.frombuffer(texts.data, np.uint8).take(starts, mode="clip") != first_bytes
        is_unsure = np.logical_or.reduceat(is_misplaced, docs) | (shortfalls != 0)
        is_unsure |= [each.has_aliases for each in batch]

        # With an empty stretch after each text, the learned stretches of the whole batch are the odd ones.
        lengths = [size for each in batch for size in (*map(len, each.stretches), 0)]
        firsts = np.cumsum([0, *(len(each.stretches) + 1 for each in batch[:-1])])
        stretch_sizes = np.array(lengths, np.int64)
        stretch_sizes[firsts] += len(BORDER)
        cuts = np.cumsum(stretch_sizes)
        if not is_unsure.any():
            return Masked(tokens, docs, _mask(starts, ends, cuts), n_lost)

        all_ids, masks, borders = [], [], [*docs.tolist(), len(tokens)]
        for number, (each, first) in enumerate(zip(batch, firsts.tolist(), strict=True)):
            own = slice(borders[number] + 1, borders[number + 1])
            if is_unsure[number]:
                ids, mask = self._by_prefixes(each, None if each.has_aliases else tokens[own])
            else:
                own_cuts = cuts[first : first + len(each.stretches) - 1]
                ids, mask = tokens[own], _mask(starts[own], ends[own], own_cuts)
            all_ids += [tokens[:1], ids]
            masks += [np.zeros(1, np.uint8), mask]
        docs = np.cumsum([0, *map(len, all_ids)])[:-1:2]
        tokens = np.concatenate(all_ids, dtype=tokens.dtype, casting="unsafe")
        return Masked(tokens, docs, np.concatenate(masks), n_lost)

    def _by_prefixes(self, rendered: _Rendered, ids: Ids | None) -> tuple[Ids, Bytes]:
        encode: Callable[[list[bytes]], list[Ids]] = self._spellings.encode if ids is None else self._encode_each
        prefixes = itertools.accumulate(rendered.stretches[:-1])  # One at a time, since together they can be large.
        cuts = np.array([self._sizes.take(encode([prefix])[0]).sum() for prefix in prefixes], np.int64)
        ids = encode([b"".join(rendered.stretches)])[0] if ids is None else ids
        ends = np.cumsum(sizes := self._sizes.take(ids))
        return ids, _mask(ends - sizes, ends, cuts)

    def _encode_each(self, texts: list[bytes]) -> list[Ids]:
        tokens, docs = self._encoder.encode_batch(Texts.of(texts))
        return [ids[1:] for ids in np.split(tokens, docs[1:])]


@functools.lru_cache(maxsize=2)
def chat_encoder(encoder: Encoder) -> ChatEncoder:
    return ChatEncoder(encoder)


def _mask(starts: Int64s, ends: Int64s, cuts: Int64s) -> Bytes:
    """Mark the tokens that overlap a learned stretch. `cuts` has the start and the stop of each, in turn."""
    pairs = cuts.reshape(-1, 2)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    mask = np.zeros(len(starts), np.uint8)
    firsts, beyond = ends.searchsorted(pairs[:, 0], "right"), starts.searchsorted(pairs[:, 1])
    for first, stop in zip(firsts.tolist(), beyond.tolist(), strict=True):
        mask[first:stop] = 1
    return mask


def _token_texts(spec: Spec, vocab_size: int) -> tuple[Int64s, Bytes]:
    """For each id, the size in bytes of the text that it stands for, and that text's first byte."""
    vocab, sizes, first_bytes = model_vocabulary(spec), np.ones(vocab_size, np.int64), np.zeros(vocab_size, np.uint8)
    texts = {}
    if any(step["type"] == "ByteLevel" for step in steps_of(spec.get("pre_tokenizer"))):
        byte_of, ids = {letter: byte for byte, letter in BYTE_LETTERS.items()}, [*vocab.values()]
        sizes[ids], first_bytes[ids] = [*map(len, vocab)], [byte_of.get(piece[:1], 0) for piece in vocab]
    else:
        prefix, suffix = (spec["model"].get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix"))
        for piece, token_id in vocab.items():
            is_byte = piece.startswith("<0x") and re.fullmatch("<0x[0-9A-F]{2}>", piece)
            text = (piece.removeprefix(prefix).removesuffix(suffix) or piece).replace("▁", " ")
            texts[token_id] = bytes.fromhex(piece[3:5]) if is_byte else text.encode() or b"\0"
    texts |= {token["id"]: token["content"].encode() or b"\0" for token in spec["added_tokens"]}
    sizes[[*texts]], first_bytes[[*texts]] = [*map(len, texts.values())], [text[0] for text in texts.values()]
    return sizes, first_bytes
