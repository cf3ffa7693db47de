"""The whole graph against the peers, and what can be done with that build."""

import functools
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import tokenizers
from bench import COMMAND, PYTHON, Bench
from inputs import HEADLINE, as_jsonl, texts_of
from measure import HERE, Figures, measure, start_cold, table

import tok_assets

WITHOUT_FAST_LANE = (
    "import tok_assets.cli, tok_assets.tokenizer.encoder as e; e.FAST_LANE_BYTES = 1 << 60; tok_assets.cli.main()"
)


def headline(bench: Bench) -> None:
    """The whole graph against the two peers; then what can be done with that build."""
    corpora = {name: bench.inputs.get(name) for name in HEADLINE}
    shutil.copytree(corpora["prose"], editable := bench.home / "prose", dirs_exist_ok=True)
    corpora["prose"] = editable
    script, plain, ours = _race(bench, corpora, (PYTHON, "-c", WITHOUT_FAST_LANE), (COMMAND,))
    _require_equal_ids(bench, corpora)
    small = corpora["multilingual"]
    peer = measure(bench.peer_python, HERE / "peer_datatrove.py", bench.tokenizer(), bench.peer_out / "ds", small)
    file = tok_assets.open(bench.out / "tokens/multilingual.h5")
    assert np.array_equal(np.fromfile(next((bench.peer_out / "ds").glob("*.ds")), "<u2")[:-1], file.tokens[1:])
    n_bytes = sum(map(_size, corpora.values()))
    runs = {"`tok-assets build`": (ours, n_bytes), "gigatoken script": (script, n_bytes)}
    runs["`tok-assets build` without the fast lane"] = plain, n_bytes
    runs["datatrove, multilingual corpus"] = peer, _size(small)
    rows = [
        [
            name,
            run.seconds,
            round(size / 1e6 / run.seconds, 1),
            n_bytes / ours.seconds / (size / run.seconds),
            int(run.megabytes),
        ]
        for name, (run, size) in runs.items()
    ]
    table("Cold build", ["", "Seconds", "MB/s", "Our rate over it", "Peak MB"], rows)
    _after_build(bench, editable, script)


def other_text(bench: Bench) -> None:
    folder = bench.inputs.get("other")
    script, ours = _race(bench, {"other": folder}, (COMMAND,))
    row = [round(_size(folder) / 1e6), ours.seconds, script.seconds, script.seconds / ours.seconds]
    table("Other text", ["MB", "`tok-assets build`", "gigatoken script", "Our rate over it"], [row])


def _race(bench: Bench, corpora: Mapping[str, Path], *commands: tuple[object, ...]) -> list[Figures]:
    """The script against a build by each command. The outputs of the script and of the last command stay."""
    bench.configure(corpora)
    sources = list(corpora.values())

    def run_script() -> Figures:
        start_cold([bench.peer_out], sources, settle=True)
        return measure(PYTHON, HERE / "peer_gigatoken.py", bench.tokenizer(), bench.peer_out, *sources)

    start_cold([bench.out], [])
    builds = (functools.partial(bench.cold, sources, *command, "build", settle=True) for command in commands)
    return bench.race("The script, then our builds", run_script, *builds)


def _after_build(bench: Bench, prose: Path, script: Figures) -> None:
    sources = [prose, *map(bench.inputs.get, HEADLINE[1:])]

    def run_limit() -> Figures:
        runs = [bench.limit(bench.tokenizer(), "tokenizers", "jsonl", source) for source in sources]
        return runs[0]._replace(seconds=sum(run.seconds for run in runs))

    def run_verify() -> Figures:
        start_cold([], [*sources, bench.out])
        return measure(COMMAND, "verify", cwd=bench.home)

    limit, verify = bench.race("Verify", run_limit, run_verify)
    rows = [["`verify`", verify.seconds, f"{verify.seconds / limit.seconds:.2f} of its limit"]]
    rows.append(["`refresh`, no change", measure(COMMAND, "refresh", cwd=bench.home).seconds, ""])
    shard = prose / "001.jsonl"
    lines = shard.read_bytes().splitlines(keepends=True)
    ends = np.cumsum([len(line) for line in lines])
    start, stop = np.searchsorted(ends, [20e6, 20e6 + _size(prose) / 100])
    changed = as_jsonl(f"New: {json.loads(line)['text']}" for line in lines[start:stop])
    shard.write_bytes(b"".join([*lines[:start], changed, *lines[stop:]]))
    keys = _part_sizes(bench.out / "tokens/prose.h5")
    refresh = measure(COMMAND, "refresh", cwd=bench.home)
    after = _part_sizes(bench.out / "tokens/prose.h5")
    share = sum(size for key, size in after.items() if key not in keys) / sum(after.values())
    note = f"{refresh.seconds / script.seconds:.2f} of the script's time; {share:.1%} of the corpus encoded again"
    rows.append(["`refresh`, 1% of prose replaced", refresh.seconds, note])
    other = bench.home / "small"
    other.mkdir(exist_ok=True)
    options = ("--source", bench.inputs.get("small-files"), "--config", other / "tok-assets.toml")
    options[3].write_text(f'[tokenizer]\nload = "{bench.tokenizer()}"\n')
    measure(COMMAND, "build", *options)
    rows.append(["`refresh`, no change, 30,000 files", measure(COMMAND, "refresh", *options).seconds, ""])
    rows.append(["`import dagster`", measure(PYTHON, "-c", "import dagster").seconds, ""])
    shutil.rmtree(other)
    table("After the build", ["", "Seconds", ""], rows)


def _require_equal_ids(bench: Bench, corpora: Mapping[str, Path]) -> None:
    """Every document against the reference, run here on whole texts; and both files against the script's."""
    engine = tokenizers.Tokenizer.from_file(str(bench.tokenizer())).compile()
    for name, folder in corpora.items():
        plain, ranked = (tok_assets.open(bench.out / f"{asset}/{name}.h5") for asset in ("tokens", "adaptive"))
        for text, ids in zip(texts_of(folder), plain, strict=True):
            expected = engine.encode(text, add_special_tokens=False, encode_special_tokens=True)
            assert np.array_equal(np.from_dlpack(expected.ids_dlpack), ids)
        for asset, ours in (("tokens", plain), ("adaptive", ranked)):
            with h5py.File(bench.peer_out / f"{name}.{asset}.h5") as theirs:
                assert np.array_equal(theirs["docs"], ours.docs)
                for at in range(0, len(ours.tokens), 1 << 22):
                    assert np.array_equal(theirs["tokens"][at : at + (1 << 22)], ours.tokens[at : at + (1 << 22)])
        for at in range(0, len(plain.tokens), 1 << 20):
            assert np.array_equal(ranked.inverse[ranked.tokens[at : at + (1 << 20)]], plain.tokens[at : at + (1 << 20)])


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _part_sizes(path: Path) -> dict[int, int]:
    with h5py.File(path) as file:
        return {int(row[0]): int(row[2]) for row in file["parts"][:].reshape(-1, 5)}
