"""Check the outputs in full: read the sources anew, encode them with the reference, and compare everything."""

import functools
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tok_assets import fits
from tok_assets.arrays.adaptive import adaptive_attributes, remap_in_place
from tok_assets.arrays.batches import Job
from tok_assets.arrays.counts import add_counts, counts_fingerprint
from tok_assets.arrays.options import TokensOptions, require_little_loss
from tok_assets.arrays.sections import Section, encode_section, sections_of
from tok_assets.arrays.stretches import Arrays, DamagedFile, Stretch, stretches_of
from tok_assets.arrays.tokens import engine_for, tokens_attributes, tokens_fingerprint
from tok_assets.corpus import segments
from tok_assets.corpus.build import Request, read_corpora
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.hdf5.file import Array, ArrayFile
from tok_assets.hdf5.layout import Int64s
from tok_assets.run import Run
from tok_assets.runtime.pool import batched
from tok_assets.tokenizer.model import Tokenizer


class Mismatch(NamedTuple):
    path: Path
    document: int
    dataset: str


def verify(run: Run, name: str) -> int:
    """Raise at the first fault of a corpus's outputs, having marked it for repair. Returns the number of documents."""
    store = run.store
    run.hold()
    stored = store.corpus(name)
    if stored is None or fits.never_fitted(store, "tokenizer"):
        raise UserError(f"The corpus `{name}` is not built. Run `tok-assets build`.")
    tokenizer = fits.kept_tokenizer(run)
    files = {asset: _stored(run, asset, name) for asset in ("tokens", "counts")}
    if run.settings.adaptive.enabled:
        files |= {"adaptive": _stored(run, "adaptive", name), "rank_map": fits.kept_rank_map(run)}
    scratch = store.work_folder("verify", name)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        (corpus,) = read_corpora([Request(run.source(name), scratch)], run.pool, run.progress)
        _require_current(corpus, tokenizer, run.tokens_options(name), files)
        _compare(run, corpus, tokenizer, files)
        for _ in run.pool.map(functools.partial(check_segment, stored.folder), stored.segments()):
            pass
    except DamagedFile as error:
        store.mark_damaged(error.path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return corpus.n_docs


def _stored(run: Run, asset: str, name: str) -> ArrayFile:
    if file := run.store.arrays(asset, name):
        return file
    raise UserError(f"{run.store.path(asset, name)} is missing or damaged. Run `tok-assets build` to remake it.")


def _require_current(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions, files: dict[str, ArrayFile]) -> None:
    tokens, version = files["tokens"], tokens_fingerprint(corpus, tokenizer, options)
    if tokens.fingerprint != version:
        raise UserError(f"{tokens.path} is out of date{_first_change(corpus, tokens)}. Run `tok-assets refresh`.")
    expected = {"counts": counts_fingerprint(version)}
    if "adaptive" in files:
        expected["adaptive"] = str(adaptive_attributes(tokens, files["rank_map"])["fingerprint"])
    for asset, wanted in expected.items():
        if files[asset].fingerprint != wanted:
            raise UserError(f"{files[asset].path} is out of date. Run `tok-assets refresh`.")


def _first_change(corpus: Corpus, tokens: ArrayFile) -> str:
    first_doc, n_stored = 0, tokens.places["hashes"].length
    for part in corpus.manifest.parts:
        stored = tokens.read("hashes", min(first_doc, n_stored), min(first_doc + part.n_docs, n_stored))
        if (at := _first_difference(stored, part.index(corpus.folder)["hash"])) is not None:
            return f", from {_named(corpus, first_doc + at)} on"
        first_doc += part.n_docs
    return f": its source ends before document {first_doc}" if first_doc < n_stored else ""


def _compare(run: Run, corpus: Corpus, tokenizer: Tokenizer, files: dict[str, ArrayFile]) -> None:
    tokens, adaptive = files["tokens"], files.get("adaptive")
    _compare_headers(corpus, tokenizer, options := run.tokens_options(corpus.name), files)
    engine = engine_for(tokenizer, options, reference_only=True)
    sections, stretches = list(sections_of(corpus, engine.encoding)), list(stretches_of(tokens))
    if [section.key for section in sections] != [stretch.key for stretch in stretches]:
        raise DamagedFile(tokens.path)
    run.pool.expect(corpus.n_bytes)
    advance = run.progress.expect("Verifying", corpus.n_bytes)
    job = Job(tokens, corpus.folder, engine)
    batches = list(batched(zip(sections, stretches, strict=True), lambda pair: pair[0].n_bytes))
    counts, n_lost = np.zeros(tokenizer.vocab_size, np.int64), 0
    compare = functools.partial(compare_batch, job, adaptive)
    results = run.pool.map(compare, batches, in_threads=tokenizer.facts.needs_threads)
    for result, batch in zip(results, batches, strict=True):
        if isinstance(result, Mismatch):
            raise DamagedFile(result.path, f"has wrong `{result.dataset}` in {_named(corpus, result.document)}")
        counts += result[0]
        n_lost += result[1]
        advance(sum(section.n_bytes for section, _ in batch))
    if "lost" in tokens.places and not n_lost == tokens.attributes["lost_bytes"] == tokens["lost"].sum():
        raise DamagedFile(tokens.path, "has a wrong count of dropped text")
    require_little_loss(n_lost, corpus, tokenizer.facts, options)
    for file in filter(None, (tokens, adaptive)):
        lengths = [file.places[name].length for name in ("tokens", "docs", "hashes")]
        if lengths != [counts.sum(), corpus.n_docs, corpus.n_docs]:
            raise DamagedFile(file.path, "has datasets of the wrong length")
    if (token_id := _first_difference(files["counts"]["counts"], counts)) is not None:
        raise DamagedFile(files["counts"].path, f"has a wrong count for id {token_id}")


def _compare_headers(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions, files: dict[str, ArrayFile]) -> None:
    expected = {"tokens": tokens_attributes(corpus, tokenizer, options)}
    if adaptive := files.get("adaptive"):
        expected["adaptive"] = adaptive_attributes(files["tokens"], files["rank_map"])
        if not all(np.array_equal(adaptive[name], files["rank_map"][name]) for name in ("map", "inverse", "cutoffs")):
            raise DamagedFile(adaptive.path, "does not hold the rank map")
    for asset, attributes in expected.items():
        file = files[asset]
        if not attributes.items() <= file.attributes.items() or file["tokenizer"].tobytes() != tokenizer.json:
            raise DamagedFile(file.path, "has wrong attributes or a wrong tokenizer")


def compare_batch(
    job: Job, adaptive: ArrayFile | None, batch: list[tuple[Section, Stretch]]
) -> tuple[Int64s, int] | Mismatch:
    """Runs on a worker. Returns the batch's counts and lost bytes, or its first mismatch."""
    counts, n_lost = np.zeros(job.engine.facts.vocab_size, np.int64), 0
    for section, stretch in batch:
        arrays = encode_section(section, job.corpus_folder, job.encoder)
        add_counts(counts, arrays.tokens)
        n_lost += arrays.n_lost
        if mismatch := _mismatch(job.output, stretch, arrays):
            return mismatch
        if not stretch.describes(arrays):
            raise DamagedFile(job.output.path)
        if adaptive:
            remap_in_place(arrays.tokens, adaptive["map"])
            if mismatch := _mismatch(adaptive, stretch, arrays):
                return mismatch
    return counts, n_lost


def check_segment(folder: Path, segment: segments.Segment) -> None:
    """Runs on a worker."""
    for span in segment.spans:
        segments.check_text(folder, span)
        segments.read_index(folder, span)


def _mismatch(file: ArrayFile, stretch: Stretch, arrays: Arrays) -> Mismatch | None:
    found = []
    for dataset, expected in arrays._replace(docs=arrays.docs + stretch.first_token).datasets.items():
        start = stretch.first_token if dataset == "tokens" else stretch.first_doc
        if (at := _first_difference(file.read(dataset, start, start + len(expected)), expected)) is not None:
            within = int(np.searchsorted(arrays.docs, at, side="right")) - 1 if dataset == "tokens" else at
            found.append(Mismatch(file.path, stretch.first_doc + within, dataset))
    return min(found, default=None)


def _first_difference(found: Array, expected: Array) -> int | None:
    if np.array_equal(found, expected):
        return None
    n_shared = min(len(found), len(expected))
    return int(next(iter(np.flatnonzero(found[:n_shared] != expected[:n_shared])), n_shared))


def _named(corpus: Corpus, number: int) -> str:
    _, file, line = corpus.document(min(number, corpus.n_docs - 1), max_bytes=1)
    return f"document {number} ({file}:{line})"
