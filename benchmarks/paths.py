"""Source formats and shapes of input against their limits, and training against its peers."""

import functools
import json
from pathlib import Path

import numpy as np
import tokenizers
from bench import COMMAND, PYTHON, WITHOUT_DAGSTER, Bench
from measure import HERE, measure, table

import tok_assets

# What is built; what the limit reads, if that is the same text in files that it can share out; its parser.
PATHS = {
    "JSON Lines": ("as-jsonl", "", "jsonl"),
    "JSON arrays": ("as-json", "", "json"),
    **{name: (f"as-{name.lower()}", "", name.lower()) for name in ("CSV", "Parquet", "zip")},
    "One big gzip file": ("one-gzip", "as-jsonl-gz", "jsonl"),
    "30,000 files": ("small-files", "", "text"),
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
        limit, ours = bench.race(
            label,
            functools.partial(bench.limit, "gigatoken", parser, for_limit),
            functools.partial(bench.cold, [source], *WITHOUT_DAGSTER, "tokens"),
        )
        rows.append([label, ours.seconds, limit.seconds, ours.seconds / limit.seconds, int(ours.megabytes)])
        if name == "many-corpora":
            rows.append(["200 corpora, with Dagster", bench.cold([source], COMMAND, "build").seconds, "", "", ""])
        if name == "gigabyte":
            _require_ids_of_the_whole(bench, source / "whole.md")
    table("Each path against its limit", ["Path", "Seconds", "Limit", "Ratio", "Peak MB"], rows)


def bpe(bench: Bench) -> None:
    prose = bench.inputs.get("prose")
    bench.configure({"prose": prose}, tokenizer="train = {}")
    peers = HERE / "training_peers.py"
    runs = {
        "tokenizers 0.23": (old := measure(bench.peer_python, peers, "tokenizers", prose)),
        "Bare ffbpe, from `json.loads`": measure(PYTHON, peers, "ffbpe", prose),
        "The `tokenizer` asset, from the files": bench.cold([prose], *WITHOUT_DAGSTER, "tokenizer"),
    }
    assert json.loads((bench.out / "tokenizer.json").read_bytes())["model"]["merges"] == json.loads(old.output)
    rows = [[name, run.seconds, old.seconds / run.seconds, int(run.megabytes)] for name, run in runs.items()]
    table("Training 32,000 tokens on the prose corpus", ["", "Seconds", "Times as fast", "Peak MB"], rows)


def _require_ids_of_the_whole(bench: Bench, path: Path) -> None:
    """This takes 15 GB of memory."""
    engine = tokenizers.Tokenizer.from_file(str(bench.tokenizer())).compile()
    whole = engine.encode(path.read_bytes().decode(), add_special_tokens=False, encode_special_tokens=True)
    assert np.array_equal(np.from_dlpack(whole.ids_dlpack), tok_assets.open(bench.out / "tokens/corpus.h5")[0])
