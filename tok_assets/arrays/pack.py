"""The `tokens` stage: encode the parts that are new, and put all parts' ids in order into one file.

A batch's place is known only once all before it are encoded. Mostly they are by the time it is, and its
worker writes it there, with any parts that an earlier file has. Otherwise a second task does. The file
lists each batch as it lands, so the next run reuses an unfinished file like a finished one.
"""

import functools
import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tok_assets.arrays.file import Array, ArrayFile, Plan, Reserved, resize, write_file
from tok_assets.arrays.layout import id_dtype
from tok_assets.arrays.relay import Relay
from tok_assets.arrays.sections import Section, encode_section, load_input, sections_of
from tok_assets.arrays.stretches import ROW, Arrays, DamagedFile, Stretch, stretches_of
from tok_assets.config import ComputeSettings
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.files import descriptor, syncing, write_at
from tok_assets.fingerprints import fingerprint
from tok_assets.pool import Pool, batched
from tok_assets.progress import Progress
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.model import Facts, Tokenizer

TOKENS_VERSION = 1  # Raise it when the same corpus and tokenizer would give another file.


class Job(NamedTuple):
    """What a worker needs besides its batch. The tokenizer is in the output already."""

    output: ArrayFile
    corpus_folder: Path
    encoding: str
    facts: Facts
    expected_bytes: int = 0  # Of the whole run, for the choice of engine.
    reference_only: bool = False

    @property
    def relay(self) -> Relay:
        return Relay(self.output.path.with_suffix(".relay"))


class Batch(NamedTuple):
    number: int
    sections: list[Section]
    first_doc: int
    first_token: int = -1
    is_placed: bool = False

    @property
    def stretches(self) -> list[Stretch]:
        return [section.stored for section in self.sections if section.stored]

    @property
    def n_tokens(self) -> int:
        return sum(stretch.n_tokens for stretch in self.stretches)


def encoding_of(tokenizer: Tokenizer) -> str:
    return fingerprint(TOKENS_VERSION, tokenizer.fingerprint)


def tokens_attributes(corpus: Corpus, tokenizer: Tokenizer) -> dict[str, object]:
    facts = tokenizer.facts
    return {
        "fingerprint": tokens_fingerprint(corpus, tokenizer),
        "separator": facts.separator,
        "bos": facts.bos,
        "vocab_size": facts.vocab_size,
        "vocabulary": facts.vocabulary,
        "split": corpus.manifest.split,
        "family": corpus.manifest.family,
    }


def tokens_fingerprint(corpus: Corpus, tokenizer: Tokenizer) -> str:
    manifest = corpus.manifest
    return fingerprint(TOKENS_VERSION, corpus.fingerprint, tokenizer.fingerprint, manifest.split, manifest.family)


def plan_tokens(
    corpus: Corpus, tokenizer: Tokenizer, earlier: ArrayFile | None, pool: Pool, progress: Progress
) -> Plan:
    def write(path: Path) -> float:
        if corpus.n_bytes > pool.task_bytes:
            return _write(corpus, tokenizer, earlier, pool, progress, path)
        # One task in any case. With hundreds of such corpora, laying their files out would keep the driver busy.
        pool.expect(corpus.n_bytes)
        advance = progress.expect("Encoding", corpus.n_bytes)
        (reused_share,) = pool.map(
            functools.partial(write_alone, corpus, tokenizer, earlier, pool.expected_bytes), [path]
        )
        advance(corpus.n_bytes)
        return reused_share

    return Plan("tokens", corpus.name, tokens_fingerprint(corpus, tokenizer), write)


def write_alone(corpus: Corpus, tokenizer: Tokenizer, earlier: ArrayFile | None, run_bytes: int, path: Path) -> float:
    """Runs on a worker."""
    (pool := Pool(ComputeSettings(workers=1))).expect(run_bytes)
    own = path.with_name(f"{secrets.token_hex(4)}.h5")  # On a cluster, a task can be running twice.
    reused_share = _write(corpus, tokenizer, earlier, pool, Progress(), own)
    own.replace(path)
    return reused_share


def _write(
    corpus: Corpus, tokenizer: Tokenizer, earlier: ArrayFile | None, pool: Pool, progress: Progress, path: Path
) -> float:
    encoding = encoding_of(tokenizer)
    sections = _with_stored(list(sections_of(corpus, encoding)), earlier, path.parent)
    new_bytes = sum(section.n_bytes for section in sections if not section.stored)
    pool.expect(new_bytes + corpus.n_bytes // 8)  # Copying is that much lighter.
    advance = progress.expect("Encoding", corpus.n_bytes)

    datasets: dict[str, Array | Reserved] = {
        "tokenizer": np.frombuffer(tokenizer.json, np.uint8),
        "parts": Reserved(len(sections) * ROW.itemsize // 8, "<u8"),
        "docs": Reserved(corpus.n_docs, "<i8"),
        "hashes": Reserved(corpus.n_docs, "<u8"),
        "tokens": Reserved(1, dtype := id_dtype(tokenizer.vocab_size)),  # Its length is known only at the end.
    }
    output = write_file(path, datasets, tokens_attributes(corpus, tokenizer))
    job = Job(output, corpus.folder, encoding, tokenizer.facts, pool.expected_bytes)
    job.relay.announce(0, 0)
    n_rows = n_tokens = 0
    batches = pool.loading(_batches(sections), lambda batch: load_input(batch.sections, corpus.folder, dtype))
    encoded = pool.map(functools.partial(encode_batch, job), batches)
    placed = pool.map(functools.partial(place_batch, job), _with_places(encoded, job.relay), attrgetter("is_placed"))
    try:
        with closing(encoded), closing(placed), syncing(path), descriptor(path, os.O_WRONLY) as fd:
            for batch in placed:
                rows = np.array([stretch[:4] for stretch in batch.stretches], ROW)
                write_at(fd, rows.view(np.uint8), output.places["parts"].offset + n_rows * ROW.itemsize)
                n_rows += len(rows)
                n_tokens += batch.n_tokens
                advance(sum(section.n_bytes for section in batch.sections))
    finally:
        for leftover in (job.relay.path, *path.parent.glob("*.ids")):
            leftover.unlink(missing_ok=True)
    resize(output, "tokens", n_tokens)
    return 1 - new_bytes / corpus.n_bytes if corpus.n_bytes else 0.0


def encode_batch(job: Job, batch: Batch) -> Batch:
    """Runs on a worker. The ids go to their place if that is known by then, and otherwise to a work file."""
    work_file = job.output.path.with_name(f"{secrets.token_hex(8)}.ids")
    encoded: dict[Stretch, Arrays] = {}
    sections, n_bytes = [], 0
    for section in batch.sections:
        if not section.stored:
            arrays = encode_section(section, job.corpus_folder, encoder_for(job))
            stretch = arrays.as_stretch(section.key, work_file, n_bytes)
            encoded[stretch], section = arrays, section._replace(stored=stretch)
            n_bytes += sum(array.nbytes for array in arrays)
        sections.append(section)
    batch = batch._replace(sections=sections)
    if (first_token := job.relay.start_of(batch.number)) is not None:
        job.relay.announce(batch.number + 1, first_token + batch.n_tokens)
        return _place(job, batch._replace(first_token=first_token), encoded)
    for stretch, arrays in encoded.items():  # They are read back within moments, so they never reach the disk.
        work_file.touch()
        stretch.write(arrays)
    return batch


def place_batch(job: Job, batch: Batch) -> Batch:
    """Runs on a worker, and finishes what `encode_batch` had to leave."""
    if not batch.is_placed:
        batch = _place(job, batch, {})
        for path in {stretch.path for stretch in batch.stretches if stretch.path.suffix == ".ids"}:
            path.unlink(missing_ok=True)
    return batch


def _place(job: Job, batch: Batch, in_memory: dict[Stretch, Arrays]) -> Batch:
    """A stored stretch that fails its checksum is encoded again."""
    first_token, first_doc = batch.first_token, batch.first_doc
    for section, stretch in zip(batch.sections, batch.stretches, strict=True):
        arrays = in_memory.get(stretch) or stretch.read(job.output.places["tokens"].dtype)
        if arrays is None:
            arrays = encode_section(section._replace(checks_text=True), job.corpus_folder, encoder_for(job))
            if not stretch.describes(arrays):
                raise DamagedFile(stretch.path)
        stretch.moved_to(job.output, first_token, first_doc).write(arrays)
        first_token += stretch.n_tokens
        first_doc += stretch.n_docs
    return batch._replace(is_placed=True)


def _with_stored(sections: list[Section], earlier: ArrayFile | None, work_folder: Path) -> list[Section]:
    """Find the sections that the earlier file, or what an interrupted run left, already has."""
    leftovers = sorted(work_folder.iterdir(), key=lambda path: -path.stat().st_size)
    found: dict[bytes, Stretch] = {}
    for path in ([earlier.path] if earlier else []) + [path for path in leftovers if path.suffix == ".h5"]:
        with suppress(UserError, KeyError):
            for stretch in stretches_of(ArrayFile.open(path)):
                found.setdefault(stretch.key, stretch)
    result, checked = [], None
    for section in sections:
        stored = found.get(section.key)
        result.append(section._replace(stored=stored, checks_text=section.part is not checked))
        checked = checked if stored else section.part
    for path in set(leftovers) - {section.stored.path for section in result if section.stored}:
        path.unlink()
    return result


def _batches(sections: list[Section]) -> Iterator[Batch]:
    first_doc = 0
    for number, some in enumerate(batched(sections, lambda section: section.n_bytes)):
        yield Batch(number, some, first_doc)
        first_doc += sum(section.part.n_docs for section in some if section.start == 0)


def _with_places(batches: Iterable[Batch], relay: Relay) -> Iterator[Batch]:
    first_token = 0
    for batch in batches:
        assert not batch.is_placed or batch.first_token == first_token
        relay.announce(batch.number + 1, first_token + batch.n_tokens)
        yield batch._replace(first_token=first_token)
        first_token += batch.n_tokens


_encoders: dict[tuple[str, bool], Encoder] = {}
_encoders_lock = threading.Lock()


def encoder_for(job: Job) -> Encoder:
    """A worker keeps its last encoder, and with it the engine's cache of words."""
    with _encoders_lock:
        key = job.encoding, job.reference_only
        if key not in _encoders:
            _encoders.clear()
            _encoders[key] = Encoder(job.output["tokenizer"].tobytes(), job.facts, reference_only=job.reference_only)
        _encoders[key].expect(job.expected_bytes)
        return _encoders[key]
