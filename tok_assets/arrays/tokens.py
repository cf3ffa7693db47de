"""The `tokens` stage: encode the parts that are new, and put all parts in order into one file.

A part's place is known only when all before it are encoded. So one task encodes some parts into a work file, and a
second copies them to their place, with any that an earlier file has, and counts their ids on the way. The file
lists its parts as they land, so that the next run reuses an unfinished file like a finished one.
"""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tok_assets.arrays.counts import add_counts, with_checksum
from tok_assets.arrays.encoding import Encoding, PartText, part_texts
from tok_assets.arrays.options import TokensOptions, lost_bytes, mostly_spelled, require_answer, require_little_loss
from tok_assets.arrays.parts import ROW, Columns, StoredPart, list_parts, measure, parts_of, write_parts
from tok_assets.corpus.model import Corpus
from tok_assets.corpus.segments import WRITE_BEHIND_BYTES
from tok_assets.errors import Damaged, UserError, damaged_file
from tok_assets.hdf5.file import Array, ArrayFile, Reserved, resize, write_file
from tok_assets.hdf5.layout import MASKED_FORMAT_VERSION, Int64s, Place, id_dtype
from tok_assets.runtime.files import descriptor, new_path, random_name, write_at
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.page_cache import load_meanwhile, release
from tok_assets.runtime.pages import Edge, write_edges
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Advance, Progress
from tok_assets.tokenizer.chat.render import renderer_for
from tok_assets.tokenizer.engine import Engine
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.reference import Reference

TOKENS_VERSION = 1  # Raise it when the same corpus and tokenizer would give another file.

Pending = list[tuple[PartText, StoredPart | None]]  # Consecutive parts, with their stored ids where there are any.
Ready = list[tuple[PartText, StoredPart]]


def engine_for(tokenizer: Tokenizer, options: TokensOptions, *, reference_only: bool = False) -> Engine:
    encoding = fingerprint(TOKENS_VERSION, tokenizer.fingerprint, *options.fingerprinted)
    facts = dataclasses.replace(tokenizer.facts, bos=-1) if options.chat else tokenizer.facts  # The template decides.
    return Engine(encoding, facts, 0, reference_only, options.parses_special)


def reference_for(tokenizer: Tokenizer, options: TokensOptions) -> Reference:
    """Return this process's one reference, which gives the ids that must follow each separator and start token."""
    return engine_for(tokenizer, options).encoder(lambda: tokenizer.json).reference


def tokens_fingerprint(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions) -> str:
    inputs = corpus.fingerprint, tokenizer.fingerprint, corpus.manifest.role, corpus.manifest.family
    return fingerprint(TOKENS_VERSION, *inputs, *options.fingerprinted)


def tokens_attributes(corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions) -> dict[str, object]:
    facts = tokenizer.facts
    attributes: dict[str, object] = {
        "fingerprint": tokens_fingerprint(corpus, tokenizer, options),
        "separator": facts.separator,
        "bos": facts.bos,
        "vocab_size": facts.vocab_size,
        "vocabulary": facts.vocabulary,
        "split": corpus.manifest.role,
        "family": corpus.manifest.family,
    }
    if chat := options.chat:
        bos = facts.bos if renderer_for(chat).writes_start_token else -1
        attributes |= {"format_version": MASKED_FORMAT_VERSION, "train_on": chat.train_on, "bos": bos}
    return attributes


def require_accepted(tokens: ArrayFile, corpus: Corpus, tokenizer: Tokenizer, options: TokensOptions) -> None:
    """Raise for a current file that was written under a `lossy` or `special_tokens` which has since been removed."""
    if (spelled := tokens.attributes.get("spelled")) is None:  # Files of release 0.1.0 lack it.
        spelled = mostly_spelled(corpus, tokenizer.json, tokenizer.separator)
    require_answer(spelled, corpus, options)
    require_little_loss(lost_bytes(tokens), corpus, tokenizer.facts, options)


def is_resumable(corpus: Corpus, pool: Pool) -> bool:
    """Whether the corpus takes several tasks, and so needs a work folder that outlasts an interrupted run."""
    return corpus.n_bytes > pool.task_bytes


def write_tokens(
    corpus: Corpus,
    tokenizer: Tokenizer,
    options: TokensOptions,
    earlier: ArrayFile | None,
    folder: Path,
    pool: Pool,
    progress: Progress,
) -> tuple[ArrayFile, float]:
    """Write a tokens file into `folder`, which the caller clears later. Return it with the share that was reused."""
    encoding = Encoding(corpus.folder, engine_for(tokenizer, options), _tokenizer_file(tokenizer, folder), options.chat)
    write = functools.partial(_write, corpus, encoding, options, tokens_attributes(corpus, tokenizer, options), earlier)
    advance, in_threads = progress.expect("Encoding", corpus.n_bytes), tokenizer.facts.needs_threads
    if not is_resumable(corpus, pool):
        with new_path(folder) as path:
            return pool.share_out(functools.partial(write, [], path), corpus.n_bytes, advance, in_threads=in_threads)
    try:
        return write([*folder.glob("*.h5"), *folder.glob("*.ids")], folder / f"{random_name()}.h5", pool, advance)
    finally:
        for path in (encoding.tokenizer_file.path, *folder.glob("*.ids")):
            path.unlink(missing_ok=True)


def _tokenizer_file(tokenizer: Tokenizer, folder: Path) -> ArrayFile:
    """Put the JSON where workers can read it. Sending it with each task would cost as much as encoding a megabyte."""
    path = folder / f"{tokenizer.fingerprint}.json"
    if not path.exists() or path.read_bytes() != tokenizer.json:
        with new_path(folder, ".ids") as temporary:
            temporary.write_bytes(tokenizer.json)
            temporary.replace(path)
    return ArrayFile(path, {}, {"tokenizer": Place(0, len(tokenizer.json), np.dtype("u1"))})


def _write(
    corpus: Corpus,
    encoding: Encoding,
    options: TokensOptions,
    attributes: dict[str, object],
    earlier: ArrayFile | None,
    leftovers: list[Path],
    path: Path,
    pool: Pool,
    advance: Advance,
) -> tuple[ArrayFile, float]:
    facts, json = encoding.engine.facts, encoding.encoder.json
    require_answer(spelled := "" if options.chat else mostly_spelled(corpus, json, facts.separator), corpus, options)
    pending = _with_stored(corpus, encoding, earlier, leftovers)
    new_bytes = sum(text.n_bytes for text, stored in pending if not stored)
    pool.expect(new_bytes + corpus.n_bytes // 8)  # Copying ids costs an eighth of encoding them.
    encoding = encoding._replace(engine=encoding.engine._replace(expected_bytes=pool.expected_bytes))

    on_workers = functools.partial(pool.map, in_threads=facts.needs_threads)
    encode = functools.partial(encode_task, encoding, path.parent, new_bytes > WRITE_BEHIND_BYTES)
    tasks = list(pool.in_tasks(pending, lambda pair: pair[0].n_bytes))
    with closing(on_workers(encode, tasks)) as encoded:
        # Only the file's last dataset can grow as it is written. With a second column of tokens, placing must wait.
        can_stream = len(tasks) > 1 and sum(column.per == "token" for column in encoding.columns.values()) == 1
        ready: Iterable[Ready] = encoded if can_stream else list(encoded)
        known = [] if can_stream else [stored for task in ready for _, stored in task]
        attributes = attributes | {"spelled": spelled, "lost_bytes": sum(part.n_lost for part in known)}
        n_tokens = 1 if can_stream else sum(part.n_tokens for part in known)
        output = _lay_out(path, encoding, attributes, len(pending), {"document": corpus.n_docs, "token": n_tokens})

        counts, n_rows, n_lost = np.zeros(facts.vocab_size, np.int64), 0, 0
        with closing(on_workers(functools.partial(place_task, encoding), _with_places(ready, output))) as placed:
            for (parts, edges, more), task in zip(placed, tasks, strict=True):
                write_edges(path, edges)
                list_parts(output, n_rows, parts)
                counts += more
                n_rows += len(parts)
                n_lost += sum(part.n_lost for part in parts)
                require_little_loss(n_lost, corpus, facts, options)
                advance(sum(text.n_bytes for text, _ in task))
    output.write("id_counts", 0, with_checksum(counts))
    if can_stream:
        output = dataclasses.replace(output, attributes=output.attributes | {"lost_bytes": n_lost})
        output = resize(output, "tokens", int(counts.sum()))
    return output, 1 - new_bytes / corpus.n_bytes if corpus.n_bytes else 0.0


def encode_task(encoding: Encoding, folder: Path, releases_text: bool, task: Pending) -> Ready:
    """On a worker, encode the new parts into a work file, which `place_task` deletes before it reaches the disk."""
    load_meanwhile([each for text, stored in task if not stored for each in encoding.ranges(text)])
    ready, offset = [], 0
    with new_path(folder, ".ids") as path:
        for text, stored in task:
            if not stored:
                (columns, n_lost), places = encoding.encode(text), {}
                if releases_text:
                    release(encoding.ranges(text))  # The ids can then reuse the text's pages of memory.
                with descriptor(path, os.O_WRONLY | os.O_CREAT) as fd:
                    for name, values in columns.items():
                        write_at(fd, values, offset)
                        places[name] = Place(offset, len(values), values.dtype)
                        offset += values.nbytes
                stored = StoredPart(text.key, *measure(columns), n_lost, ArrayFile(path, {}, places))
            ready.append((text, stored))
    return ready


def place_task(encoding: Encoding, task: tuple[Ready, list[StoredPart]]) -> tuple[list[StoredPart], list[Edge], Int64s]:
    """On a worker, copy parts to their places. Return those places, the edges left to write, and the ids' counts."""
    ready, places = task
    load_meanwhile([stored.range_of_ids for _, stored in ready])
    counts = np.zeros(encoding.engine.facts.vocab_size, np.int64)

    def contents() -> Iterator[Columns]:
        for text, stored in ready:
            columns = _read_or_encode(encoding, text, stored)
            add_counts(counts, columns["tokens"])
            yield columns

    edges = write_parts(places[0].file, places, contents())
    for path in {stored.file.path for _, stored in ready if stored.file.path.suffix == ".ids"}:
        path.unlink(missing_ok=True)
    return places, edges, counts


def _read_or_encode(encoding: Encoding, text: PartText, stored: StoredPart) -> Columns:
    """A part that is gone or damaged is encoded again. The result must fit the place that it has been given."""
    with suppress(FileNotFoundError, Damaged):
        return stored.read()
    columns, _ = encoding.encode(text._replace(is_checked=False))
    if not stored.matches(columns):
        raise damaged_file(stored.file.path)
    return columns


def _with_places(tasks: Iterable[Ready], output: ArrayFile) -> Iterator[tuple[Ready, list[StoredPart]]]:
    first_token = first_doc = 0
    for ready in tasks:
        places = []
        for _, stored in ready:
            places.append(stored._replace(file=output, first_token=first_token, first_doc=first_doc))
            first_token += stored.n_tokens
            first_doc += stored.n_docs
        yield ready, places


def _with_stored(corpus: Corpus, encoding: Encoding, earlier: ArrayFile | None, leftovers: list[Path]) -> Pending:
    """Find the parts that the earlier file or an unfinished one has, and delete the leftovers that have none."""
    unfinished = sorted((path for path in leftovers if path.suffix == ".h5"), key=lambda path: -path.stat().st_size)
    found: dict[bytes, StoredPart] = {}
    for path in ([earlier.path] if earlier else []) + unfinished:
        with suppress(UserError, KeyError):
            file = ArrayFile.open(path)
            # Release 0.1.0 did not count dropped text, so a tokenizer that may drop some must see it again.
            if "lost" in file.places or not encoding.encoder.may_drop_text:
                for part in parts_of(file):
                    found.setdefault(part.key, part)
    pending: Pending = []
    checked = None
    for text in part_texts(corpus, encoding):
        stored = found.get(text.key)
        pending.append((text._replace(is_checked=True) if text.part is checked else text, stored))
        checked = checked if stored else text.part
    for path in set(leftovers) - {stored.file.path for _, stored in pending if stored}:
        path.unlink()
    return pending


def _lay_out(
    path: Path, encoding: Encoding, attributes: dict[str, Any], n_parts: int, lengths: dict[str, int]
) -> ArrayFile:
    """`lengths` has the number of documents and of tokens."""
    datasets: dict[str, Array | Reserved] = {
        "tokenizer": np.frombuffer(encoding.encoder.json, np.uint8),
        "parts": Reserved(n_parts * ROW.itemsize // 8, "<u8"),
        "lost": Reserved(n_parts, "<i8"),
        "id_counts": Reserved(attributes["vocab_size"] + 1, "<i8"),
    }
    for name, column in sorted(encoding.columns.items(), key=lambda item: item[1].per == "token"):
        datasets[name] = Reserved(lengths[column.per], column.dtype or id_dtype(attributes["vocab_size"]))
    return write_file(path, datasets, attributes)
