"""The `tokens` stage: encode the parts that are new, and put all parts' ids in order into one file.

The file lists each batch as it lands, so the next run reuses an unfinished file like a finished one.
"""

import functools
import os
import secrets
from contextlib import closing, suppress
from operator import attrgetter
from pathlib import Path

import numpy as np

from tok_assets.arrays.batches import Job, batches_of, encode_batch, place_batch, with_places
from tok_assets.arrays.file import Array, ArrayFile, Plan, Reserved, resize, write_file
from tok_assets.arrays.layout import id_dtype
from tok_assets.arrays.sections import Section, load_input, sections_of
from tok_assets.arrays.stretches import ROW, Stretch, stretches_of
from tok_assets.config import ComputeSettings
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.files import descriptor, syncing, write_at
from tok_assets.fingerprints import fingerprint
from tok_assets.pool import Pool
from tok_assets.progress import Progress
from tok_assets.tokenizer.model import Tokenizer

TOKENS_VERSION = 1  # Raise it when the same corpus and tokenizer would give another file.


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
    batches = pool.loading(batches_of(sections), lambda batch: load_input(batch.sections, corpus.folder, dtype))
    encoded = pool.map(functools.partial(encode_batch, job), batches)
    placed = pool.map(functools.partial(place_batch, job), with_places(encoded, job.relay), attrgetter("is_placed"))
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
