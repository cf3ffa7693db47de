"""What the rules of `curated` cost, beside a plain build and beside datatrove's MinHash."""

import itertools
import json
import os
import re
import shutil
from pathlib import Path

from bench import COMMAND, RELEASE, Bench
from inputs import HEADLINE, as_jsonl
from measure import HERE, Figures, measure, start_cold, table

NEAR = '[curate]\nduplicates = "near"\n'
BOTH = NEAR + "decontaminate = true\n"
WHERE = '[read]\nwhere = "score >= 1 AND length(text) > 200"\n'  # It keeps nearly all, so it saves little encoding.


def curating(bench: Bench) -> None:
    scored = bench.inputs.get("scored")
    corpora = {name: scored / name for name in HEADLINE}
    corpora["prose"] = Path(shutil.copytree(corpora["prose"], bench.home / "prose", dirs_exist_ok=True))

    def build(rules: str, command: object = COMMAND) -> Figures:
        bench.configure(corpora | ({"test": bench.inputs.get("questions")} if rules == BOTH else {}), rules)
        return bench.cold([*corpora.values()], command, "build", settle=True)

    rules = {"No rule": "", "`where`": WHERE, "Near-duplicates": NEAR, "And a million held-out n-grams": BOTH}
    runs = bench.race("Curating", *(lambda each=each: build(each) for each in rules.values()))
    plain, _, near, both = runs
    rows = [
        [name, run.seconds, run.seconds / plain.seconds, round(run.megabytes), _n_dropped(run)]
        for name, run in zip(rules, runs, strict=True)
    ]
    n_bytes = sum(path.stat().st_size for folder in corpora.values() for path in folder.iterdir())
    _edit(corpora["prose"] / "001.jsonl", n_bytes // 100)
    refresh = measure(COMMAND, "refresh", cwd=bench.home)
    assert "prose" in refresh.output
    if RELEASE:
        earlier = build("", RELEASE)
        rows.append(
            ["The earlier release", earlier.seconds, earlier.seconds / plain.seconds, round(earlier.megabytes), 0]
        )
    table("Curating", ["", "Seconds", "Over a plain build", "Peak MB", "Documents dropped"], rows)
    print(f"\nA refresh after a 1% edit: {refresh.seconds:.2f} s, {refresh.seconds / both.seconds:.2f} of that build.")

    start_cold([bench.peer_out], [sample := bench.inputs.get("minhash-sample")])
    peer = measure(os.environ["TOK_ASSETS_MINHASH_PYTHON"], HERE / "peer_minhash.py", sample, bench.peer_out)
    peer_rate, rate = sum(path.stat().st_size for path in sample.iterdir()) / peer.seconds, n_bytes / near.seconds
    print(f"datatrove: {peer_rate / 1e6:.2f} MB/s. Ours: {rate / 1e6:.0f} MB/s, {rate / peer_rate:.0f} times that.")


def curating_at_scale(bench: Bench) -> None:
    """In `tenfold`, nine documents in ten are near-duplicates. The pages have none, and show the cost of a document."""
    rows = []
    for name in ("onefold", "tenfold", "pages", "ten-million-pages", "one-page", "nearly-one-page"):
        source = bench.inputs.get(name)
        corpora = {each: source / each for each in HEADLINE} if name.endswith("fold") else {"pages": source}
        bench.configure(corpora | {"test": bench.inputs.get("questions")}, BOTH + '[read]\nsplit = "line"\n')
        run = bench.cold([source], COMMAND, "build", settle=True)
        kept = sum(int(n.replace(",", "")) for n in re.findall(r"(?m)^\S+ +train +([\d,]+)", run.output))
        rows.append([name, kept + _n_dropped(run), _n_dropped(run), run.seconds, round(run.megabytes)])
    start_cold([bench.out], [])
    table("Curating at scale", ["", "Documents", "Dropped", "Seconds", "Peak MB"], rows)


def _n_dropped(run: Figures) -> int:
    return sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) of [\d,]+ left out", run.output))


def _edit(shard: Path, n_bytes: int) -> None:
    """Change each document in the shard's first bytes."""
    lines = shard.read_bytes().splitlines(keepends=True)
    n_lines = sum(end < n_bytes for end in itertools.accumulate(map(len, lines)))
    changed = as_jsonl(f"New: {json.loads(line)['text']}" for line in lines[:n_lines])
    shard.write_bytes(b"".join([changed, *lines[n_lines:]]))
