"""The loader beside a hand-written loop, and packing beside TRL. These are timed inside a process, without start-up."""

import json
import statistics
import time
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import h5py
import numpy as np
from bench import PYTHON, Bench
from inputs import texts_of
from measure import HERE, measure, table

import tok_assets
from tok_assets import Loader, TokenFile

BATCH_SIZE, LENGTH = 32, 1024
N_ROUNDS = 3
N_BATCHES = 1000
PACKED_LENGTH = 2048
N_PARAGRAPHS = 200_000
WORKER = HERE / "training_packing.py"


def loader(bench: Bench) -> None:
    tokenizer, prose = tok_assets.load_tokenizer(bench.tokenizer()), bench.inputs.get("prose")
    paragraphs = (paragraph for text in texts_of(prose) for paragraph in text.split("\n\n") if paragraph.strip())
    files = {
        "prose": tok_assets.pack(texts_of(prose), tokenizer, bench.home / "prose.h5"),
        "its paragraphs": tok_assets.pack(islice(paragraphs, N_PARAGRAPHS), tokenizer, bench.home / "paragraphs.h5"),
    }
    _batches(files["prose"], N_ROUNDS)
    _packing(files, bench)
    _many_documents(files["its paragraphs"], bench.home / "many.h5")


def _batches(file: TokenFile, n_rounds: int) -> None:
    loaders = {
        "`Loader`": Loader(file, LENGTH, BATCH_SIZE),
        "`Loader`, 1% held out": Loader(file.hold_out()[0], LENGTH, BATCH_SIZE),
        "`Loader`, two weighted sources": Loader([file, file], LENGTH, BATCH_SIZE, weights=[3, 1]),
        "`Loader`, `as_dict`": Loader(file, LENGTH, BATCH_SIZE, as_dict=True),
        "`Loader`, `as_dict`, whole documents": Loader(file, LENGTH, BATCH_SIZE, as_dict=True, packing="whole"),
    }
    contenders = {"`np.memmap`, slice and stack": _slice_and_stack(file)}
    contenders |= {name: chain.from_iterable(repeat(batches)) for name, batches in loaders.items()}
    # Taking turns gives each the same share of a noisy machine. The first round only maps the pages.
    rounds = [[_seconds_to_drain(batches) for batches in contenders.values()] for _ in range(2 * n_rounds + 2)]
    seconds = np.median(rounds[1:], axis=0).tolist()
    rows = [[name, round(N_BATCHES / own), seconds[0] / own] for name, own in zip(contenders, seconds, strict=True)]
    table(f"Shuffled batches of {BATCH_SIZE} × {LENGTH:,}", ["", "Batches/s", "Times as fast"], rows)


def _slice_and_stack(file: TokenFile) -> Iterator[object]:
    place = file.mapped.places["tokens"]
    tokens = np.memmap(file.path, place.dtype, "r", place.offset, (place.length,))
    random = np.random.default_rng(0)
    while True:
        starts = random.integers(len(tokens) - LENGTH, size=BATCH_SIZE)
        inputs = np.stack([tokens[start : start + LENGTH].astype(np.int64) for start in starts])
        targets = np.stack([tokens[start + 1 : start + 1 + LENGTH].astype(np.int64) for start in starts])
        yield inputs, targets


def _seconds_to_drain(batches: Iterator[object]) -> float:
    start = time.perf_counter()
    for _ in islice(batches, N_BATCHES):
        pass
    return time.perf_counter() - start


def _packing(files: dict[str, TokenFile], bench: Bench) -> None:
    rows = []
    for name, file in files.items():
        result = _last_json(measure(bench.peer_python, WORKER, "race", file.path, PACKED_LENGTH, N_ROUNDS).output)
        peer_seconds = statistics.median(result["TRL's `pack_dataset`"]["seconds"])
        for contender, figures in result.items():
            seconds, fill = statistics.median(figures["seconds"]), file.n_tokens / PACKED_LENGTH / figures["rows"]
            rows.append([name, len(file), contender, f"{seconds:.3f}", peer_seconds / seconds, f"{fill:.2%}"])
        rows.append([name, len(file), "The most that any packing can fill", "", "", f"{_highest_fill(file):.2%}"])
    table(f"Packing into rows of {PACKED_LENGTH:,}", ["", "Documents", "", "Seconds", "Times as fast", "Fill"], rows)


def _highest_fill(file: TokenFile) -> float:
    """Each piece of more than half a row needs a row of its own."""
    n_full, rests = np.divmod(np.diff(file.docs, append=file.n_tokens), PACKED_LENGTH)
    return min(1, file.n_tokens / PACKED_LENGTH / (n_full.sum() + np.count_nonzero(rests > PACKED_LENGTH / 2)))


def _many_documents(sample: TokenFile, path: Path) -> None:
    rows = []
    for n_docs in 10**6, 10**8:
        _write_sizes_only(sample, n_docs, path)
        figures = _last_json(measure(PYTHON, WORKER, "start", path, PACKED_LENGTH).output)
        rows.append([n_docs, figures["seconds"], figures["peak"], figures["own"]])
        path.unlink()
    table("Packing many documents", ["Documents", "Seconds to start", "Peak MB then", "Own MB in 1,000 batches"], rows)


def _write_sizes_only(sample: TokenFile, n_docs: int, path: Path) -> None:
    """A file of documents with sizes drawn from the sample's. Its ids are a hole in the file, and read as zeros."""
    sizes, random, n_tokens = np.diff(sample.docs), np.random.default_rng(0), 0
    with h5py.File(path, "w") as file:
        file.attrs.update(sample.mapped.attributes)
        file["tokenizer"] = sample.mapped["tokenizer"]
        docs = file.create_dataset("docs", n_docs, np.int64)
        for first in range(0, n_docs, 10**6):
            drawn = random.choice(sizes, 10**6)
            docs[first : first + 10**6] = n_tokens + drawn.cumsum() - drawn
            n_tokens += int(drawn.sum())
        for name, length, dtype in ("tokens", n_tokens, sample.tokens.dtype), ("hashes", n_docs, np.uint64):
            file.create_dataset(name, length, dtype, fill_time="never")[-1] = 0


def _last_json(output: str) -> dict:
    return json.loads(output.splitlines()[-1])
