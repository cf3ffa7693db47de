"""The fast lane for BPE: gigatoken, with the tokenizers that byte_level.py and sentence_piece.py admit."""

import itertools
import threading

import numpy as np
import psutil

from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.sources.documents import BORDER
from tok_assets.tokenizer.lanes.bpe import Bpe
from tok_assets.tokenizer.lanes.byte_level import byte_level_recipe
from tok_assets.tokenizer.lanes.lane import Lane, Prefix, Recipe
from tok_assets.tokenizer.lanes.sentence_piece import sentence_piece_recipe
from tok_assets.tokenizer.model import VERY_LARGE_VOCAB_SIZE, Facts
from tok_assets.tokenizer.spec import Spec

# gigatoken's cache of words never shrinks, and 100 MB of unique words take 1 GB. So the engine is made anew whenever
# the process has grown by this much. A very large vocabulary gets two thirds of it, so that a build stays under 1 GB.
MAX_CACHE_BYTES = 144 << 20
CALL_BYTES = 1 << 18  # The four-byte ids of this much text stay in the processor's cache until they are narrowed.


def gigatoken_recipe(spec: Spec, facts: Facts, *, parses_special: bool) -> Recipe | None:
    """`spec` is the outline of a BPE. Returns None unless it is on an allow-list."""
    if (bpe := Bpe.of(spec, facts, parses_special=parses_special)) is None:
        return None
    return sentence_piece_recipe(bpe) if spec["model"].get("byte_fallback") else byte_level_recipe(bpe)


class GigatokenLane(Lane):
    def __init__(self, recipe: Recipe, facts: Facts) -> None:
        super().__init__(recipe, facts)
        self._recipe = recipe
        self._cache_bytes = MAX_CACHE_BYTES * 2 // 3 if facts.vocab_size > VERY_LARGE_VOCAB_SIZE else MAX_CACHE_BYTES
        self._process = psutil.Process()
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        import gigatoken

        self._engine = gigatoken.Tokenizer.from_json(self._recipe.json)
        return_freed_memory()
        self._memory_limit = self._process.memory_info().rss + self._cache_bytes
        self._unmeasured_bytes = 0

    def _encode(self, data: bytes, ends: Int64s) -> Ids:
        if self._recipe.prefix != "never":
            data, ends = _with_prefixes(data, ends, self._recipe.prefix)
        if self._recipe.swap:
            data = data.translate(self._recipe.swap)
        cuts = ends[np.searchsorted(ends, np.arange(CALL_BYTES, len(data), CALL_BYTES))].tolist()
        calls = (data[start:stop] for start, stop in itertools.pairwise(sorted({0, *cuts, len(data)})))
        with self._lock:
            self._limit_cache(len(data))
            return np.concatenate([self._engine.encode(text).astype(self._dtype, copy=False) for text in calls])

    def _limit_cache(self, n_bytes: int) -> None:
        self._unmeasured_bytes += n_bytes
        if self._unmeasured_bytes > 1 << 20:
            self._unmeasured_bytes = 0
            if self._process.memory_info().rss > self._memory_limit:
                del self._engine
                return_freed_memory()
                self._start()


def _with_prefixes(data: bytes, ends: Int64s, prefix: Prefix) -> tuple[bytes, Int64s]:
    """Put a space before the texts that need one, and return where the texts end then."""
    view, starts = np.frombuffer(data, np.uint8), np.append(0, ends[:-1]) + len(BORDER)
    needs_space = starts < ends
    if prefix == "unless spaced":
        first = view.take(starts[:, None] + np.arange(3), mode="clip")
        needs_space &= (first[:, 0] != ord(" ")) & (first != [*"▁".encode()]).any(axis=1)
    return np.insert(view, starts[needs_space], ord(" ")).tobytes(), ends + np.cumsum(needs_space)
