"""Exact repeats within a corpus, found by each document's two hashes."""

from pathlib import Path

import msgspec
import numpy as np
import numpy.typing as npt

from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus
from tok_assets.corpus.segments import Span

_SAMPLE_DOCS = 1 << 17


def drop_repeats(folder: Path, spans: list[Span]) -> list[Span]:
    """The spans with all but the first of equal documents marked as dropped. This holds under 32 bytes a document."""
    ends = np.cumsum([span.n_docs for span in spans], dtype=np.int64)
    n_docs = int(ends[-1]) if spans else 0
    first, second = np.empty(n_docs, np.uint64), np.empty(n_docs, np.uint32)
    for span, end in zip(spans, ends, strict=True):
        index = segments.read_index(folder, span)[0]
        first[end - span.n_docs : end], second[end - span.n_docs : end] = index["hash"], index["second_hash"]
    order = np.lexsort((second, first))  # The sort is stable, so the first of equals comes first.
    keep = np.ones(n_docs, bool)
    for at in range(0, n_docs, 1 << 20):
        run = order[at : at + (1 << 20) + 1]
        keep[run[1:][(np.diff(first[run]) == 0) & (np.diff(second[run]) == 0)]] = False
    masks = ((span, keep[end - span.n_docs : end]) for span, end in zip(spans, ends, strict=True))
    return [
        span if mask.all() else msgspec.structs.replace(span, keep=np.packbits(mask).tobytes()) for span, mask in masks
    ]


def repeated_share(corpus: Corpus) -> float:
    """The share of documents that repeat an earlier one. A large corpus is sampled by hash, so copies stay together."""
    limit = np.uint64(((1 << 64) - 1) // (corpus.n_docs // _SAMPLE_DOCS + 1))
    sample, n_sampled = [np.empty(0, np.uint64)], 0
    for part in corpus.manifest.parts:
        hashes = part.index(corpus.folder)["hash"]
        hashes = hashes[hashes <= limit]
        n_sampled += len(hashes)
        sample.append(_distinct(hashes))
    return 1 - len(_distinct(np.concatenate(sample))) / n_sampled if n_sampled else 0.0


def _distinct(hashes: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
    """The distinct values. `np.unique` takes several times as long, and imports numpy.ma."""
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
