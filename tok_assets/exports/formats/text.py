"""`.txt` holds each document, the marker and a line end.

Workers decode the ids, because the library uses one core and holds the interpreter meanwhile.
"""

import functools
import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from tok_assets.errors import UserError
from tok_assets.exports.batch import Batch
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.exports.settings import ExportOptions
from tok_assets.hdf5.layout import Ids
from tok_assets.runtime.pool import Pool, batched
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.training.embedded import EmbeddedTokenizer

TASK_TOKENS = 1 << 19


def write(job: Job) -> Iterator[Written]:
    ending = f"{job.options.marker}\n".encode()
    with tempfile.TemporaryDirectory() as folder, closing(Pool(ComputeSettings(job.workers))) as pool:
        # The workers get a copy of the tokenizer, since a refresh may replace the file that holds it.
        (copy := Path(folder, "tokenizer")).write_bytes(pickle.dumps(job.split.file.tokenizer))
        pool.expect(job.split.n_tokens)
        for stem, batches in job.shards():
            with job.folder.create(f"{stem}.txt") as data, io.BufferedWriter(data, 1 << 20) as lines:
                n_docs = n_tokens = 0
                for batch in batches:
                    n_docs, n_tokens = n_docs + len(batch), n_tokens + batch.n_tokens
                    decoded = pool.map(functools.partial(_decode, copy), batched(batch.documents(), len, TASK_TOKENS))
                    for text in _checked(batch, chain.from_iterable(decoded), job.options):
                        lines.writelines((text, ending))
            yield Written(data.name, n_docs, n_tokens)


def _checked(batch: Batch, texts: Iterable[bytes], options: ExportOptions) -> Iterator[bytes]:
    marker, columns = options.marker.encode(), (batch.sources, batch.numbers, batch.sizes)
    for source, number, size, text in zip(*map(np.ndarray.tolist, columns), texts, strict=True):
        file = batch.files[source]
        # A document that a split or the budget has cut has no hash, and a conversation's is that of its messages.
        if size == file.n_leading + len(file[number]) and not file.train_on:
            original = _original(text, int(file.hashes[number]))
            if original is None and not options.lossy_text:
                raise UserError(
                    f"{file.path}: the tokenizer does not give document {number} back as it was written (it may fold "
                    "case, spaces or unknown characters). Set the export option `lossy_text` to accept that."
                )
            text = original or text
        if (text + marker).find(marker) < len(text):
            raise UserError(
                f"{file.path}: document {number} contains {options.marker}, which would read as its end. "
                "Set the export option `marker` to something that no document contains."
            )
        yield text


def _original(decoded: bytes, text_hash: int) -> bytes | None:
    """The text with this hash, if it is `decoded` but for a space or line end that the tokenizer put in front."""
    return next((decoded[n:] for n in range(3) if xxh3_64_intdigest(decoded[n:]) == text_hash), None)


def _decode(copy: Path, documents: list[Ids]) -> list[bytes]:
    return [_load(copy).decode(ids).encode() for ids in documents]


@functools.lru_cache(maxsize=1)
def _load(copy: Path) -> EmbeddedTokenizer:
    return pickle.loads(copy.read_bytes())
