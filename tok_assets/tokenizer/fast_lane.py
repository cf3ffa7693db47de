"""Runs gigatoken, for the tokenizers in families.py. It is one and a half to five times as fast as the reference."""

import itertools
import threading

import numpy as np
import psutil

from tok_assets.hdf5.layout import Ids, Int64s, id_dtype
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.sources.documents import BORDER, Texts
from tok_assets.tokenizer.disputed import CodePoints
from tok_assets.tokenizer.families import Recipe
from tok_assets.tokenizer.model import Encoded, Facts

# gigatoken's cache of words never shrinks, and 100 MB of unique words take 1 GB. So the engine is made anew whenever
# the process has grown by this much.
MAX_CACHE_BYTES = 96 << 20
CALL_BYTES = 1 << 18  # The four-byte ids of this much text stay in the processor's cache until they are copied.


class FastLane:
    def __init__(self, recipe: Recipe, facts: Facts) -> None:
        self._json = recipe.json
        self._disputed = CodePoints(recipe.disputed)
        self._border_id = facts.vocab_size
        self._separator = facts.separator
        self._dtype = id_dtype(facts.vocab_size + 2)
        self._process = psutil.Process()
        self._lock = threading.Lock()
        self._start()

    def encode_batch(self, texts: Texts) -> tuple[Encoded, Int64s]:
        """Return the ids without start tokens, and the numbers of the texts whose ids may be wrong."""
        ends = np.cumsum(texts.sizes + len(BORDER))
        with self._lock:
            tokens = self._encode(texts.data, ends)
        marks = np.flatnonzero(tokens >= self._border_id)
        is_border = tokens[marks] == self._border_id
        docs = marks[is_border]
        if len(docs) != len(texts.sizes):  # Some texts hold the border character, so they are left to the reference.
            holding = [number for number, text in enumerate(texts.each()) if BORDER in text]
            encoded, doubtful = self.encode_batch(Texts.of([b"" if BORDER in text else text for text in texts.each()]))
            return encoded, np.union1d(doubtful, holding)
        tokens[docs] = self._separator
        with_doubtful_token = np.searchsorted(docs, marks[~is_border]) - 1
        with_disputed_character = np.searchsorted(ends, self._disputed.find(texts.data), "right")
        return Encoded(tokens, docs), np.union1d(with_doubtful_token, with_disputed_character)

    def _start(self) -> None:
        import gigatoken

        self._engine = gigatoken.Tokenizer.from_json(self._json)
        return_freed_memory()
        self._memory_limit = self._process.memory_info().rss + MAX_CACHE_BYTES
        self._unmeasured_bytes = 0

    def _encode(self, data: bytes, ends: Int64s) -> Ids:
        self._unmeasured_bytes += len(data)
        if self._unmeasured_bytes > 1 << 20:
            self._unmeasured_bytes = 0
            if self._process.memory_info().rss > self._memory_limit:
                del self._engine
                return_freed_memory()
                self._start()
        cuts = ends[np.searchsorted(ends, np.arange(CALL_BYTES, len(data), CALL_BYTES))].tolist()
        calls = itertools.pairwise(sorted({0, *cuts, len(data)}))
        return np.concatenate(
            [self._engine.encode(data[start:stop]).astype(self._dtype, copy=False) for start, stop in calls]
        )
