"""From the text of a part to its columns.

A document that is too long for one task becomes several parts of the tokens file, so that all cores encode it.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from tok_assets.arrays.parts import Columns
from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus, Part
from tok_assets.errors import UserError
from tok_assets.hdf5.file import ArrayFile
from tok_assets.hdf5.layout import COLUMNS, Column, id_dtype
from tok_assets.runtime.page_cache import Range
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.chat.encode import Masked, chat_encoder
from tok_assets.tokenizer.chat.options import ChatOptions
from tok_assets.tokenizer.chat.sandbox import ChatError
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.engine import Engine
from tok_assets.tokenizer.model import Encoded
from tok_assets.tokenizer.pieces import whole_characters


class PartText(NamedTuple):
    """Where in the corpus the text of one part of a tokens file stands."""

    key: bytes  # Equal keys mean equal ids, in any corpus or run.
    part: Part
    start: int  # Bytes into the corpus's part. A long document is really cut at the next safe place after each.
    stop: int
    is_checked: bool = False  # Whether another task tests the checksum of this long document.

    @property
    def n_bytes(self) -> int:
        return self.stop - self.start


def part_texts(corpus: Corpus, encoding: "Encoding") -> Iterator[PartText]:
    for part in corpus.manifest.parts:
        step = segments.max_part_bytes() if part.is_long_document and not encoding.chat else part.n_bytes
        for start in range(0, part.n_bytes, step):
            key = xxhash.xxh3_128_digest(f"{encoding.engine.encoding} {start} {step}".encode() + part.digest)
            yield PartText(key, part, start, min(start + step, part.n_bytes))


class Encoding(NamedTuple):
    """What a worker needs to encode a corpus. It is small, since it travels with every task."""

    corpus_folder: Path
    engine: Engine
    tokenizer_file: ArrayFile  # A worker that lacks the tokenizer reads it from this file's dataset `tokenizer`.
    chat: ChatOptions | None = None

    @property
    def columns(self) -> dict[str, Column]:
        return {name: column for name, column in COLUMNS.items() if name != "mask" or self.chat}

    @property
    def encoder(self) -> Encoder:
        return self.engine.encoder(lambda: self.tokenizer_file["tokenizer"].tobytes())

    def encode(self, text: PartText) -> tuple[Columns, int]:
        """Return the part's columns, and how many bytes of its text the tokenizer dropped."""
        encoder, facts, more = self.encoder, self.engine.facts, {}
        if self.chat:
            tokens, docs, more["mask"], n_lost = self._encode_conversations(text.part, self.chat)
            hashes = text.part.index(self.corpus_folder)["hash"]
        elif text.part.is_long_document:
            (tokens, docs), n_lost = self._encode_long(text)
            hashes = text.part.index(self.corpus_folder)["hash"][: text.start == 0]
        else:
            texts, index = text.part.read(self.corpus_folder)
            (tokens, docs), n_lost, hashes = encoder.encode_batch(texts), encoder.count_lost(texts), index["hash"]
        assert tokens.max(initial=0) < facts.vocab_size
        assert len(docs) == len(hashes) and (tokens[docs] == facts.separator).all()
        tokens = tokens.astype(id_dtype(facts.vocab_size), copy=False)
        return {"tokens": tokens, "docs": docs, "hashes": np.ascontiguousarray(hashes), **more}, n_lost

    def ranges(self, text: PartText) -> Iterator[Range]:
        """Where the text stands in the corpus's segments."""
        for span in text.part.spans:
            if text.part.is_long_document:
                yield self.corpus_folder / span.segment, span.offset + text.start, text.n_bytes
            else:
                yield self.corpus_folder / span.segment, span.offset, span.text_bytes + span.index_bytes

    def _encode_conversations(self, part: Part, chat: ChatOptions) -> Masked:
        try:
            return chat_encoder(self.encoder).encode(part.read(self.corpus_folder)[0].each(), chat)
        except ChatError as error:
            if error.number is None:
                raise
            _, file, line = part.document(self.corpus_folder, error.number, max_bytes=1)
            raise UserError(f"{file}:{line}: {error}") from None

    def _encode_long(self, text: PartText) -> tuple[Encoded, int]:
        folder, encoder, (span,) = self.corpus_folder, self.encoder, text.part.spans
        if not text.is_checked:
            segments.check_text(folder, span)
        share = functools.partial(segments.read_range, folder, span), text.part.n_bytes, text.start, text.stop
        try:
            pieces = list(encoder.encode_stretch(*share))
        except UserError as error:
            if type(error) is not UserError:
                raise
            file, line = segments.origin(span, *segments.read_index(folder, span), 0)
            raise UserError(f"{file}:{line}: {error}") from None
        opening = np.array(encoder.facts.opening if text.start == 0 else [], id_dtype(encoder.facts.vocab_size))
        n_lost = encoder.count_lost(Texts.of([whole_characters(*share)])) if encoder.may_drop_text else 0
        return Encoded(np.concatenate([opening, *pieces]), np.zeros(len(opening[:1]), np.int64)), n_lost
