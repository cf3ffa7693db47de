"""A fast lane is an engine that is faster than the reference for some tokenizers.

It names the documents that it may have got wrong, and the reference encodes those again.
"""

import re
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np

from tok_assets.hdf5.layout import Ids, Int64s, id_dtype
from tok_assets.sources.documents import BORDER, Texts
from tok_assets.tokenizer.lanes.disputed import CodePoints
from tok_assets.tokenizer.model import Encoded, Facts

Prefix = Literal["never", "always", "unless spaced"]


class Recipe(NamedTuple):
    """What another engine needs to stand in for a tokenizer."""

    json: bytes  # Here, id `vocab_size` is the border between texts, and `vocab_size + 1` puts a text in doubt.
    disputed: str  # The code points that need the reference, as in disputed.py.
    min_bytes: int = 0  # Shorter texts need the reference too.
    prefix: Prefix = "never"  # When the lane itself puts a space before a text.
    swap: bytes | None = None  # A table for `bytes.translate`, which the lane applies to the text.
    # The ids of the border character inside a text, if they are the same wherever it stands and no word spans it.
    border_as_text: tuple[int, ...] = ()


class Lane(ABC):
    """Threads may share a lane."""

    def __init__(self, recipe: Recipe, facts: Facts) -> None:
        self._min_bytes, self._border_as_text = recipe.min_bytes, recipe.border_as_text
        self._separator = facts.separator
        self._disputed = CodePoints(recipe.disputed)
        self._border_id, self._doubt_id = facts.vocab_size, facts.vocab_size + 1
        self._dtype = id_dtype(facts.vocab_size + 2)

    @abstractmethod
    def _encode(self, data: bytes, ends: Int64s) -> Ids:
        """Encode `BORDER text BORDER text ...`, whose texts end at `ends`.

        Each border becomes `_border_id`. `_doubt_id` anywhere among a text's ids leaves that text to the reference.
        """

    def encode_batch(self, texts: Texts) -> tuple[Encoded, Int64s]:
        """Return the ids without start tokens, and the sorted numbers of the texts whose ids may be wrong."""
        ends = np.cumsum(texts.sizes + len(BORDER))
        tokens = self._encode(texts.data, ends)
        marks = np.flatnonzero(tokens >= self._border_id)
        if len(marks) != len(ends) and self._border_as_text:
            tokens = self._with_borders_as_text(tokens, texts.data, ends)
            marks = np.flatnonzero(tokens >= self._border_id)
        is_border = tokens[marks] == self._border_id
        docs = marks[is_border]
        if len(docs) != len(texts.sizes):  # Some texts hold the border character itself.
            holding = [number for number, text in enumerate(texts.each()) if BORDER in text]
            assert holding
            encoded, doubtful = self.encode_batch(Texts.of([b"" if BORDER in text else text for text in texts.each()]))
            return encoded, np.union1d(doubtful, holding)
        tokens[docs] = self._separator
        with_doubt = np.searchsorted(docs, marks[~is_border]) - 1
        with_disputed_character = np.searchsorted(ends, self._disputed.find(texts.data), "right")
        too_short = np.flatnonzero(texts.sizes < self._min_bytes)
        return Encoded(tokens, docs), np.unique(np.concatenate([with_doubt, with_disputed_character, too_short]))

    def _with_borders_as_text(self, tokens: Ids, data: bytes, ends: Int64s) -> Ids:
        """Give the border characters inside texts their own ids. For Gemma, the reference would take 200 MB."""
        is_inside = ~np.isin([match.start() for match in re.finditer(BORDER, data)], np.append(0, ends))
        inside, (first, *others) = np.flatnonzero(tokens == self._border_id)[is_inside], self._border_as_text
        tokens[inside] = first
        return np.insert(tokens, np.repeat(inside + 1, len(others)), others * len(inside))
