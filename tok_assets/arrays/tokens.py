"""The `tokens` stage: encode the parts that are new, and put all parts' ids in order into one file.

The file lists each batch as it lands, so the next run reuses an unfinished file like a finished one.
"""

import dataclasses
import functools
from contextlib import closing, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from tok_assets.arrays.batches import Job, batches_of, encode_batch, place_batch, with_places
from tok_assets.arrays.options import (
    TokensOptions,
    lost_bytes,
    mostly_spelled,
    require_answer,
    require_little_loss,
    special_spellings,
)
from tok_assets.arrays.plan import Attempt, Errand, Plan, Written
from tok_assets.arrays.sections import Section, encode_section, load_input, sections_of
from tok_assets.arrays.stretches import ROW, Stretch, list_stretches, stretches_of, write_in_turn
from tok_assets.corpus.model import Corpus
from tok_assets.corpus.segments import WRITE_BEHIND_BYTES
from tok_assets.errors import UserError
from tok_assets.hdf5.file import Array, ArrayFile, Reserved, resize, write_file
from tok_assets.hdf5.layout import id_dtype
from tok_assets.runtime.files import syncing
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.engine import Engine
from tok_assets.tokenizer.model import Facts, Tokenizer
from tok_assets.tokenizer.reference import Reference

TOKENS_VERSION = 1  # Raise it when the same corpus and tokenizer would give another file.


def engine_for(
    tokenizer: Tokenizer, options: TokensOptions, expected_bytes: int = 0, *, reference_only: bool = False
) -> Engine:
    encoding = fingerprint(TOKENS_VERSION, tokenizer.fingerprint, *options.fingerprinted)
    return Engine(encoding, tokenizer.facts, expected_bytes, reference_only, options.parses_special)


def reference_for(tokenizer: Tokenizer, options: TokensOptions) -> Reference:
    """What gives the ids that must follow each document's separator and start token."""
    return Reference(tokenizer.json, tokenizer.facts, parses_special=options.parses_special)


def tokens_attributes(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions) -> dict[str, object]:
    facts = tokenizer.facts
    return {
        "fingerprint": tokens_fingerprint(corpus, tokenizer, options),
        "separator": facts.separator,
        "bos": facts.bos,
        "vocab_size": facts.vocab_size,
        "vocabulary": facts.vocabulary,
        "split": corpus.manifest.role,
        "family": corpus.manifest.family,
    }


def tokens_fingerprint(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions) -> str:
    manifest = corpus.manifest
    return fingerprint(
        TOKENS_VERSION,
        corpus.fingerprint,
        tokenizer.fingerprint,
        manifest.role,
        manifest.family,
        *options.fingerprinted,
    )


def plan_tokens(
    corpus: Corpus,
    tokenizer: Tokenizer,
    earlier: ArrayFile | None,
    pool: Pool,
    progress: Progress,
    options: TokensOptions,
) -> Plan:
    """Raises UserError if `earlier` is current, but `options` no longer accept it."""
    version, n_bytes = tokens_fingerprint(corpus, tokenizer, options), corpus.n_bytes
    if earlier and earlier.fingerprint == version:
        spelled = earlier.attributes.get("spelled")  # Files of the first release lack it.
        require_answer(
            _spelled(corpus, tokenizer.json, tokenizer.facts) if spelled is None else spelled, corpus, options
        )
        require_little_loss(lost_bytes(earlier), corpus, tokenizer.facts, options)
    if n_bytes > pool.task_bytes:
        write = functools.partial(_write, corpus, tokenizer, earlier, pool, progress, options)
        return Plan("tokens", corpus.name, version, write, is_resumable=True)

    def attempts() -> list[Attempt]:
        engine, attributes = (
            engine_for(tokenizer, options, pool.expected_bytes),
            tokens_attributes(corpus, tokenizer, options),
        )
        small = functools.partial(write_small, corpus, attributes, earlier, engine, options)
        return [functools.partial(small, json) for json in (None, tokenizer.json)]

    errand = Errand(attempts, "Encoding", n_bytes, n_bytes, tokenizer.facts.needs_threads)
    return Plan("tokens", corpus.name, version, errand)


def prepare_workers(tokenizer: Tokenizer, pool: Pool) -> None:
    if pool.has_idle_process and not tokenizer.facts.needs_threads:
        engine = engine_for(tokenizer, TokensOptions(), pool.expected_bytes)
        list(pool.map(engine.prepare, [tokenizer.json] * (pool.n_workers - 1)))


def write_small(
    corpus: Corpus,
    attributes: dict[str, object],
    earlier: ArrayFile | None,
    engine: Engine,
    options: TokensOptions,
    json: bytes | None,
    path: Path,
) -> Written | None:
    """Runs on a worker. None asks for the tokenizer's `json`, which costs as much to send as a megabyte to encode."""
    if not (encoder := engine.new_encoder(json) if json else engine.kept_encoder()):
        return None
    require_answer(spelled := _spelled(corpus, encoder.json, engine.facts), corpus, options)
    sections = _with_stored(list(sections_of(corpus, engine.encoding)), earlier, [], encoder)
    dtype = id_dtype(engine.facts.vocab_size)
    stored = [section.stored and section.stored.read(dtype) for section in sections]
    contents = [
        arrays or encode_section(section._replace(checks_text=True), corpus.folder, encoder)
        for section, arrays in zip(sections, stored, strict=True)
    ]
    require_little_loss(n_lost := sum(arrays.n_lost for arrays in contents), corpus, engine.facts, options)
    attributes = attributes | {"spelled": spelled, "lost_bytes": n_lost}
    output = _lay_out(path, corpus, encoder.json, len(sections), sum(len(each.tokens) for each in contents), attributes)
    stretches = [arrays.as_stretch(section.key, path, 0) for section, arrays in zip(sections, contents, strict=True)]
    write_in_turn(output, zip(stretches, contents, strict=True), 0, 0)
    list_stretches(output, 0, stretches)
    return Written(output, _reused_share(sections))


def _write(
    corpus: Corpus,
    tokenizer: Tokenizer,
    earlier: ArrayFile | None,
    pool: Pool,
    progress: Progress,
    options: TokensOptions,
    path: Path,
) -> Written:
    require_answer(spelled := _spelled(corpus, tokenizer.json, tokenizer.facts), corpus, options)
    sections = list(sections_of(corpus, engine_for(tokenizer, options).encoding))
    sections = _with_stored(sections, earlier, [*path.parent.iterdir()], tokenizer.encoder)
    new_bytes = sum(section.n_bytes for section in sections if not section.stored)
    pool.expect(new_bytes + corpus.n_bytes // 8)  # Copying is that much lighter.
    advance = progress.expect("Encoding", corpus.n_bytes)

    # The numbers of tokens and of lost bytes are known only at the end.
    attributes = tokens_attributes(corpus, tokenizer, options) | {"spelled": spelled, "lost_bytes": 0}
    output = _lay_out(path, corpus, tokenizer.json, len(sections), 1, attributes)
    engine, dtype = engine_for(tokenizer, options, pool.expected_bytes), output.places["tokens"].dtype
    job = Job(output, corpus.folder, engine, releases_text=new_bytes > WRITE_BEHIND_BYTES)
    job.relay.announce(0, 0)
    n_rows = n_tokens = n_lost = 0
    batches = pool.loading(batches_of(sections), lambda batch: load_input(batch.sections, corpus.folder, dtype))
    share_out = functools.partial(pool.map, in_threads=tokenizer.facts.needs_threads)
    encoded = share_out(functools.partial(encode_batch, job), batches)
    placed = share_out(functools.partial(place_batch, job), with_places(encoded, job.relay), attrgetter("is_placed"))
    try:
        with closing(encoded), closing(placed), syncing(path):
            for batch in placed:
                list_stretches(output, n_rows, batch.stretches)
                n_rows += len(batch.sections)
                n_tokens += batch.n_tokens
                n_lost += sum(stretch.n_lost for stretch in batch.stretches)
                require_little_loss(n_lost, corpus, tokenizer.facts, options)
                advance(sum(section.n_bytes for section in batch.sections))
    finally:
        for leftover in (job.relay.path, *path.parent.glob("*.ids")):
            leftover.unlink(missing_ok=True)
    output = dataclasses.replace(output, attributes=output.attributes | {"lost_bytes": n_lost})
    return Written(resize(output, "tokens", n_tokens), _reused_share(sections))


def _spelled(corpus: Corpus, json: bytes, facts: Facts) -> str:
    return mostly_spelled(corpus, special_spellings(json, facts.separator))


def _lay_out(
    path: Path, corpus: Corpus, json: bytes, n_sections: int, n_tokens: int, attributes: dict[str, Any]
) -> ArrayFile:
    datasets: dict[str, Array | Reserved] = {
        "tokenizer": np.frombuffer(json, np.uint8),
        "parts": Reserved(n_sections * ROW.itemsize // 8, "<u8"),
        "lost": Reserved(n_sections, "<i8"),
        "docs": Reserved(corpus.n_docs, "<i8"),
        "hashes": Reserved(corpus.n_docs, "<u8"),
        "tokens": Reserved(n_tokens, id_dtype(attributes["vocab_size"])),
    }
    return write_file(path, datasets, attributes)


def _reused_share(sections: list[Section]) -> float:
    reused_bytes = sum(section.n_bytes for section in sections if section.stored)
    return reused_bytes / sum(section.n_bytes for section in sections) if reused_bytes else 0.0


def _with_stored(
    sections: list[Section], earlier: ArrayFile | None, leftovers: list[Path], encoder: Encoder
) -> list[Section]:
    """Find the sections that the earlier file, or what an interrupted run left, already has."""
    leftovers = sorted(leftovers, key=lambda path: -path.stat().st_size)
    found: dict[bytes, Stretch] = {}
    for path in ([earlier.path] if earlier else []) + [path for path in leftovers if path.suffix == ".h5"]:
        with suppress(UserError, KeyError):
            file = ArrayFile.open(path)
            if "lost" not in file.places and encoder.may_drop_text:
                continue  # The first release did not count what was lost, so its text must be read again.
            for stretch in stretches_of(file):
                found.setdefault(stretch.key, stretch)
    result, checked = [], None
    for section in sections:
        stored = found.get(section.key)
        result.append(section._replace(stored=stored, checks_text=section.part is not checked))
        checked = checked if stored else section.part
    for path in set(leftovers) - {section.stored.path for section in result if section.stored}:
        path.unlink()
    return result
