"""The `tokens` stage: encode the parts that are new, and put all parts' ids in order into one file.

A part's place is known only once all before it are encoded. So one task encodes a batch into a small
work file, and a second copies it, and any parts that an earlier file has, to their places. The file
lists each batch as it lands, so the next run reuses an unfinished file like a finished one.
"""

import functools
import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tok_assets.arrays.file import Array, ArrayFile, Plan, Reserved, write_file
from tok_assets.arrays.layout import id_dtype
from tok_assets.arrays.sections import Section, encode_section, sections_of
from tok_assets.arrays.stretches import ROW, DamagedFile, Stretch, stretches_of, write_stretch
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
    expected_bytes: int | None  # None asks for the reference engine alone.


class Batch(NamedTuple):
    sections: list[Section]
    first_token: int
    first_doc: int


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
    write = functools.partial(_write, corpus, tokenizer, earlier, pool, progress)
    return Plan("tokens", corpus.name, tokens_fingerprint(corpus, tokenizer), write)


def _write(
    corpus: Corpus, tokenizer: Tokenizer, earlier: ArrayFile | None, pool: Pool, progress: Progress, path: Path
) -> float:
    encoding = encoding_of(tokenizer)
    sections = _with_stored(list(sections_of(corpus, encoding)), earlier, path.parent)
    new_bytes = sum(section.n_bytes for section in sections if not section.stored)
    pool.expect(new_bytes + corpus.n_bytes // 8)  # Copying is that much lighter.
    advance = progress.expect("Encoding", corpus.n_bytes)

    output = _lay_out(path, corpus, tokenizer, len(sections), n_tokens=1)
    job = Job(output, corpus.folder, encoding, tokenizer.facts, new_bytes)
    n_rows = n_tokens = 0
    try:
        encoded = pool.map(functools.partial(encode_batch, job), batched(sections, lambda section: section.n_bytes))
        with syncing(path), descriptor(path, os.O_WRONLY) as fd:
            for batch in pool.map(functools.partial(place_batch, job), _placed(encoded)):
                rows = np.array([_stored(section)[:4] for section in batch], ROW)
                write_at(fd, rows.view(np.uint8), output.places["parts"].offset + n_rows * ROW.itemsize)
                n_rows += len(rows)
                n_tokens += int(rows["n_tokens"].sum())
                advance(sum(section.n_bytes for section in batch))
    finally:
        for leftover in path.parent.glob("*.ids"):
            leftover.unlink(missing_ok=True)
    finished = _lay_out(path, corpus, tokenizer, len(sections), n_tokens)
    assert not n_tokens or finished.places["tokens"].offset == output.places["tokens"].offset
    return 1 - new_bytes / corpus.n_bytes if corpus.n_bytes else 0.0


def encode_batch(job: Job, sections: list[Section]) -> list[Section]:
    """Runs on a worker. The work file is read back within moments, so it never has to reach the disk."""
    if all(section.stored for section in sections):
        return sections
    path = job.output.path.with_name(f"{secrets.token_hex(8)}.ids")
    done = []
    with path.open("wb") as file:
        for section in sections:
            if not section.stored:
                arrays = encode_section(section, job.corpus_folder, encoder_for(job))
                docs_at = file.tell() + arrays.tokens.nbytes
                offsets = file.tell(), docs_at, docs_at + arrays.docs.nbytes
                file.writelines(array.data for array in arrays)
                sizes = len(arrays.tokens), len(arrays.docs), arrays.checksum()
                section = section._replace(stored=Stretch(section.key, *sizes, path, offsets, 0, 0))
            done.append(section)
    return done


def place_batch(job: Job, batch: Batch) -> list[Section]:
    """Runs on a worker. A stretch that fails its checksum is encoded again."""
    sections, first_token, first_doc = batch
    for section in sections:
        stored = _stored(section)
        arrays = stored.read(job.output.places["tokens"].dtype)
        if arrays is None:
            arrays = encode_section(section._replace(checks_text=True), job.corpus_folder, encoder_for(job))
            if (len(arrays.tokens), len(arrays.docs), arrays.checksum()) != stored[1:4]:
                raise DamagedFile(stored.path)
        write_stretch(job.output, arrays, first_token, first_doc)
        first_token += stored.n_tokens
        first_doc += stored.n_docs
    for path in {_stored(section).path for section in sections}:
        if path.suffix == ".ids":
            path.unlink(missing_ok=True)
    return sections


def _lay_out(path: Path, corpus: Corpus, tokenizer: Tokenizer, n_sections: int, n_tokens: int) -> ArrayFile:
    datasets: dict[str, Array | Reserved] = {
        "tokenizer": np.frombuffer(tokenizer.json, np.uint8),
        "parts": Reserved(n_sections * ROW.itemsize // 8, "<u8"),
        "docs": Reserved(corpus.n_docs, "<i8"),
        "hashes": Reserved(corpus.n_docs, "<u8"),
        "tokens": Reserved(n_tokens, id_dtype(tokenizer.vocab_size)),
    }
    return write_file(path, datasets, tokens_attributes(corpus, tokenizer))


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


def _placed(batches: Iterable[list[Section]]) -> Iterator[Batch]:
    first_token = first_doc = 0
    for sections in batches:
        yield Batch(sections, first_token, first_doc)
        first_token += sum(_stored(section).n_tokens for section in sections)
        first_doc += sum(_stored(section).n_docs for section in sections)


def _stored(section: Section) -> Stretch:
    assert section.stored is not None
    return section.stored


_encoders: dict[tuple[str, bool], Encoder] = {}
_encoders_lock = threading.Lock()


def encoder_for(job: Job) -> Encoder:
    """A worker keeps its last encoder, and with it the engine's cache of words."""
    with _encoders_lock:
        key = job.encoding, job.expected_bytes is None
        if key not in _encoders:
            _encoders.clear()
            _encoders[key] = Encoder(job.output["tokenizer"].tobytes(), job.facts, reference_only=key[1])
        _encoders[key].expect(job.expected_bytes or 0)
        return _encoders[key]
