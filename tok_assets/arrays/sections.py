"""What a worker encodes at a time: one part, or one section of a document that is too long for a part."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tok_assets.arrays.stretches import Arrays, Stretch
from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus, Part
from tok_assets.errors import UserError
from tok_assets.hdf5.layout import id_dtype
from tok_assets.runtime.files import descriptor, load, release_cache
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.model import Encoded
from tok_assets.tokenizer.pieces import whole_characters


class Section(NamedTuple):
    key: bytes  # Names the ids: equal keys mean equal ids, in any corpus or run.
    part: Part
    start: int  # Bytes of the part. In a long document, the true borders are the safe cuts that follow these.
    stop: int
    checks_text: bool = True  # One section checks a long document's checksum for all.
    stored: Stretch | None = None

    @property
    def n_bytes(self) -> int:
        return self.stop - self.start

    def place_in(self, span: segments.Span) -> tuple[int, int]:
        """The offset and size of what it takes from the span's segment."""
        if self.part.is_long_document:
            return span.offset + self.start, self.n_bytes
        return span.offset, span.text_bytes + span.index_bytes


def sections_of(corpus: Corpus, encoding: str) -> Iterator[Section]:
    for part in corpus.manifest.parts:
        step = segments.max_part_bytes() if part.is_long_document else part.n_bytes
        for start in range(0, part.n_bytes, step):
            key = xxhash.xxh3_128_digest(f"{encoding} {start} {step}".encode() + part.digest)
            yield Section(key, part, start, min(start + step, part.n_bytes))


def load_input(sections: list[Section], folder: Path, dtype: np.dtype[Any]) -> None:
    """Their stored ids, or else their text."""
    for section in sections:
        if stored := section.stored:
            load(stored.path, stored.offsets[0], stored.n_tokens * dtype.itemsize)
        for span in () if stored else section.part.spans:
            load(folder / span.segment, *section.place_in(span))


def release_text(section: Section, folder: Path) -> None:
    """Free its pages, for its ids to take."""
    for span in section.part.spans:
        with descriptor(folder / span.segment) as fd:
            release_cache(fd, *section.place_in(span))


def encode_section(section: Section, folder: Path, encoder: Encoder) -> Arrays:
    """`folder` is the corpus's."""
    facts, part = encoder.facts, section.part
    if part.is_long_document:
        encoded, n_lost = _encode_long(section, folder, encoder)
        hashes = part.index(folder)["hash"][: section.start == 0]
    else:
        texts, index = part.read(folder)
        encoded, n_lost, hashes = encoder.encode_batch(texts), encoder.count_lost(texts), index["hash"]
    assert encoded.tokens.max(initial=0) < facts.vocab_size
    assert len(encoded.docs) == len(hashes) and (encoded.tokens[encoded.docs] == facts.separator).all()
    tokens = encoded.tokens.astype(id_dtype(facts.vocab_size), copy=False)
    return Arrays(tokens, encoded.docs, np.ascontiguousarray(hashes), n_lost)


def _encode_long(section: Section, folder: Path, encoder: Encoder) -> tuple[Encoded, int]:
    """Also returns how many bytes the tokenizer dropped."""
    (span,) = section.part.spans
    if section.checks_text:
        segments.check_text(folder, span)
    read = functools.partial(segments.read_range, folder, span)
    try:
        pieces = list(encoder.encode_stretch(read, section.part.n_bytes, section.start, section.stop))
    except UserError as error:
        file, line = segments.origin(span, *segments.read_index(folder, span), 0)
        raise type(error)(f"{file}:{line}: {error}") from None
    opening = np.array(encoder.facts.opening if section.start == 0 else [], id_dtype(encoder.facts.vocab_size))
    encoded = Encoded(np.concatenate([opening, *pieces]), np.zeros(len(opening[:1]), np.int64))
    if not encoder.may_drop_text:
        return encoded, 0
    text = whole_characters(read, section.part.n_bytes, section.start, section.stop)
    return encoded, encoder.count_lost(Texts.of([text]))
