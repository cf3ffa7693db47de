"""Documents back to text, on several cores: the library decodes on one, and holds the interpreter meanwhile."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tok_assets.hdf5.layout import Ids
from tok_assets.runtime.pool import Pool, batched
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.training.embedded import EmbeddedTokenizer

BATCH_TOKENS = 1 << 19

Decode = Callable[[Iterable[Ids]], Iterator[bytes]]


@contextmanager
def decoding(tokenizer: EmbeddedTokenizer, n_tokens: int, workers: int | None) -> Iterator[Decode]:
    """A function from documents to texts in UTF-8. Workers get a copy of the tokenizer: its file may be replaced."""
    with tempfile.TemporaryDirectory() as folder, closing(Pool(ComputeSettings(workers))) as pool:
        (copy := Path(folder, "tokenizer")).write_bytes(pickle.dumps(tokenizer))
        pool.expect(n_tokens)

        def decode(documents: Iterable[Ids]) -> Iterator[bytes]:
            for texts in pool.map(functools.partial(_decode_batch, copy), batched(documents, len, BATCH_TOKENS)):
                yield from texts

        yield decode


def _decode_batch(copy: Path, documents: list[Ids]) -> list[bytes]:
    return [_load(copy).decode(ids).encode() for ids in documents]


@functools.lru_cache(maxsize=1)
def _load(copy: Path) -> EmbeddedTokenizer:
    return pickle.loads(copy.read_bytes())
