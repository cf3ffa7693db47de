"""Compare a corpus's stored arrays with what the reference makes of its text."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tok_assets.arrays.adaptive import adaptive_attributes, remap_in_place
from tok_assets.arrays.counts import add_counts, with_checksum
from tok_assets.arrays.encoding import Encoding, part_texts
from tok_assets.arrays.options import TokensOptions, require_little_loss
from tok_assets.arrays.parts import Columns, StoredPart, parts_of
from tok_assets.arrays.tokens import Ready, engine_for, tokens_attributes
from tok_assets.corpus.model import Corpus
from tok_assets.errors import damaged_file
from tok_assets.hdf5.file import Array, ArrayFile
from tok_assets.hdf5.layout import COLUMNS, Int64s
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.tokenizer.model import Tokenizer


class Mismatch(NamedTuple):
    document: int
    column: str
    path: Path


def compare_arrays(
    corpus: Corpus,
    tokenizer: Tokenizer,
    options: TokensOptions,
    files: dict[str, ArrayFile],
    pool: Pool,
    progress: Progress,
) -> None:
    """Raise `Damaged` at the first fault. `files` has `tokens` and `counts`, and `adaptive` with `rank_map`."""
    tokens, adaptive = files["tokens"], files.get("adaptive")
    _compare_headers(tokens_attributes(corpus, tokenizer, options), tokenizer, files)
    encoding = Encoding(corpus.folder, engine_for(tokenizer, options, reference_only=True), tokens, options.chat)
    texts, parts = list(part_texts(corpus, encoding)), list(parts_of(tokens))
    for file in filter(None, (tokens, adaptive)):
        if file.columns != [*encoding.columns]:
            raise damaged_file(file.path, "has the wrong datasets")
    if [text.key for text in texts] != [part.key for part in parts]:
        raise damaged_file(tokens.path)
    pool.expect(corpus.n_bytes)
    advance = progress.expect("Verifying", corpus.n_bytes)
    pairs = [(text._replace(is_checked=text.start > 0), part) for text, part in zip(texts, parts, strict=True)]
    tasks = list(pool.in_tasks(pairs, lambda pair: pair[0].n_bytes))
    results = pool.map(
        functools.partial(compare_task, encoding, adaptive), tasks, in_threads=tokenizer.facts.needs_threads
    )
    counts, n_lost = np.zeros(tokenizer.vocab_size, np.int64), 0
    for result, task in zip(results, tasks, strict=True):
        if isinstance(result, Mismatch):
            raise damaged_file(result.path, f"has wrong `{result.column}` in {_named(corpus, result.document)}")
        counts += result[0]
        n_lost += result[1]
        advance(sum(text.n_bytes for text, _ in task))

    if "lost" in tokens.places and not n_lost == tokens.attributes["lost_bytes"] == tokens["lost"].sum():
        raise damaged_file(tokens.path, "has a wrong count of dropped text")
    if "id_counts" in tokens.places and not np.array_equal(tokens["id_counts"], with_checksum(counts)):
        raise damaged_file(tokens.path, "has wrong counts of its ids")
    require_little_loss(n_lost, corpus, tokenizer.facts, options)
    lengths = {"token": counts.sum(), "document": corpus.n_docs}
    for file in filter(None, (tokens, adaptive)):
        if any(file.places[name].length != lengths[COLUMNS[name].per] for name in file.columns):
            raise damaged_file(file.path, "has datasets of the wrong length")
    if (token_id := _first_difference(files["counts"]["counts"], counts)) is not None:
        raise damaged_file(files["counts"].path, f"has a wrong count for id {token_id}")


def first_change(corpus: Corpus, tokens: ArrayFile) -> str:
    """Say where the corpus first differs from the file, in words that can follow "is out of date"."""
    n_stored = tokens.places["hashes"].length
    for first_doc, index in zip(corpus.starts.tolist(), corpus.indexes(), strict=False):
        stored = tokens.read("hashes", min(first_doc, n_stored), min(first_doc + len(index), n_stored))
        if (at := _first_difference(stored, index["hash"])) is not None:
            return f", from {_named(corpus, first_doc + at)} on"
    return f": its source ends before document {corpus.n_docs}" if corpus.n_docs < n_stored else ""


def compare_task(encoding: Encoding, adaptive: ArrayFile | None, task: Ready) -> tuple[Int64s, int] | Mismatch:
    """Return the counts of these parts' ids and the bytes that they drop, or their first mismatch."""
    counts, n_lost = np.zeros(encoding.engine.facts.vocab_size, np.int64), 0
    for text, part in task:
        columns, more_lost = encoding.encode(text)
        add_counts(counts, columns["tokens"])
        n_lost += more_lost
        if mismatch := _mismatch(part, columns):
            return mismatch
        if not part.matches(columns):
            raise damaged_file(part.file.path)
        if adaptive:
            remap_in_place(columns["tokens"], adaptive["map"])
            if mismatch := _mismatch(part._replace(file=adaptive), columns):
                return mismatch
    return counts, n_lost


def _compare_headers(attributes: dict[str, object], tokenizer: Tokenizer, files: dict[str, ArrayFile]) -> None:
    expected = {"tokens": attributes}
    if adaptive := files.get("adaptive"):
        expected["adaptive"] = adaptive_attributes(files["tokens"], files["rank_map"])
        if not all(np.array_equal(adaptive[name], files["rank_map"][name]) for name in ("map", "inverse", "cutoffs")):
            raise damaged_file(adaptive.path, "does not hold the rank map")
    for stage, wanted in expected.items():
        file = files[stage]
        if not wanted.items() <= file.attributes.items() or not tokenizer.matches(file["tokenizer"].tobytes()):
            raise damaged_file(file.path, "has wrong attributes or a wrong tokenizer")


def _mismatch(part: StoredPart, expected: Columns) -> Mismatch | None:
    stored, found = part._replace(n_tokens=len(expected["tokens"]), n_docs=len(expected["docs"])).read_unchecked(), []
    for name, values in expected.items():
        if (at := _first_difference(stored[name], values)) is not None:
            within = int(np.searchsorted(expected["docs"], at, "right")) - 1 if COLUMNS[name].per == "token" else at
            found.append(Mismatch(part.first_doc + within, name, part.file.path))
    return min(found, default=None)


def _first_difference(found: Array, expected: Array) -> int | None:
    if np.array_equal(found, expected):
        return None
    n_shared = min(len(found), len(expected))
    return int(next(iter(np.flatnonzero(found[:n_shared] != expected[:n_shared])), n_shared))


def _named(corpus: Corpus, number: int) -> str:
    _, file, line = corpus.document(min(number, corpus.n_docs - 1), max_bytes=1)
    return f"document {number} ({file}:{line})"
