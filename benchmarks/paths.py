"""Each source format, shape of input and tokenizer against its limit, and training against its peers."""

import json
from pathlib import Path

import numpy as np
import tokenizers
from bench import COMMAND, PYTHON, TOKENIZERS, WITHOUT_DAGSTER, Bench
from measure import HERE, Figures, measure, table

import tok_assets

# What is built; what the limit reads, if that is the same text in files that it can share out; its parser.
PATHS = {
    "JSON Lines": ("as-jsonl", "", "jsonl"),
    **{f"JSON Lines, {codec}": (f"as-jsonl-{codec}", "", "jsonl") for codec in ("gz", "zst", "xz", "bz2")},
    "JSON arrays": ("as-json", "", "json"),
    **{name: (f"as-{name.lower()}", "", name.lower()) for name in ("CSV", "TSV", "Parquet", "Arrow", "zip")},
    "Text with markers": ("as-txt", "", "markers"),
    "One big file": ("one-jsonl", "as-jsonl", "jsonl"),
    "One big gzip file": ("one-gzip", "as-jsonl-gz", "jsonl"),
    "One tar of xz tars": ("one-archive", "as-tar-xz", "tar"),
    "30,000 files": ("small-files", "", "text"),
    "300,000 files": ("tiny-files", "", "text"),
    "10 million lines": ("lines", "", "lines"),
    "One 1 GB document": ("gigabyte", "gigabyte-in-pieces", "text"),
    "200 corpora": ("many-corpora", "", "corpora"),
}


def paths(bench: Bench) -> None:
    rows = []
    for label, (name, shared_out, parser) in PATHS.items():
        source, for_limit = bench.inputs.get(name), bench.inputs.get(shared_out or name)
        more = '[read]\nsplit = "line"\n' * (parser == "lines")
        if name == "many-corpora":
            bench.configure({}, f'{more}[paths]\ncorpora = "{source}"\n')
        else:
            bench.configure({"corpus": source}, more)
        rows.append([label, *_against_limit(bench, label, source, bench.tokenizer(), "gigatoken", parser, for_limit)])
        if name == "many-corpora":
            rows.append(["200 corpora, with Dagster", bench.cold([source], COMMAND, "build").seconds, "", "", ""])
        if name == "gigabyte":
            _require_ids_of_the_whole(bench, source / "whole.md")
    source = bench.inputs.get("as-jsonl")
    for label in list(TOKENIZERS)[1:]:
        bench.configure({"corpus": source}, "", f'load = "{bench.tokenizer(label)}"')
        engine = "gigatoken" if label == "RoBERTa" else "tokenizers"
        rows.append([label, *_against_limit(bench, label, source, bench.tokenizer(label), engine, "jsonl", source)])
    table("Each path against its limit", ["Path", "Seconds", "Limit", "Ratio", "Peak MB"], rows)


def bpe(bench: Bench) -> None:
    prose = bench.inputs.get("prose")
    bench.configure({"prose": prose}, tokenizer="train = {}")
    texts = f"(json.loads(line)['text'] for path in sorted(glob.glob('{prose}/*')) for line in open(path, 'rb'))"
    code = f"import glob, json, tok_assets; tok_assets.train_tokenizer({texts}).save('{bench.out}/tokenizer.json')"
    peers = HERE / "training_peers.py"
    merges = []

    def run_ours(*command: object) -> Figures:
        run = bench.cold([prose], *command)
        merges.append(json.loads((bench.out / "tokenizer.json").read_bytes())["model"]["merges"])
        return run

    runners = {
        "tokenizers 0.23": lambda: measure(bench.peer_python, peers, "tokenizers", prose),
        "The `tokenizer` asset, from the files": lambda: run_ours(*WITHOUT_DAGSTER, "tokenizer"),
        "`tok_assets.train_tokenizer`, from `json.loads`": lambda: run_ours(PYTHON, "-c", code),
        "Bare ffbpe, from `json.loads`": lambda: measure(PYTHON, peers, "ffbpe", prose),
    }
    runs = bench.race("Training", *runners.values())
    assert all(ours == json.loads(runs[0].output) for ours in merges)
    rows = [
        [name, run.seconds, runs[0].seconds / run.seconds, int(run.megabytes)]
        for name, run in zip(runners, runs, strict=True)
    ]
    table("Training 32,000 tokens on the prose corpus", ["", "Seconds", "Times as fast", "Peak MB"], rows)


def _against_limit(
    bench: Bench, label: str, source: Path, tokenizer: Path, engine: str, parser: str, for_limit: Path
) -> list[object]:
    limit, ours = bench.race(
        label,
        lambda: bench.limit(tokenizer, engine, parser, for_limit),
        lambda: bench.cold([source], *WITHOUT_DAGSTER, "tokens"),
    )
    return [ours.seconds, limit.seconds, ours.seconds / limit.seconds, int(ours.megabytes)]


def _require_ids_of_the_whole(bench: Bench, path: Path) -> None:
    """This takes 15 GB of memory."""
    engine = tokenizers.Tokenizer.from_file(str(bench.tokenizer())).compile()
    whole = engine.encode(path.read_bytes().decode(), add_special_tokens=False, encode_special_tokens=True)
    assert np.array_equal(np.from_dlpack(whole.ids_dlpack), tok_assets.open(bench.out / "tokens/corpus.h5")[0])
