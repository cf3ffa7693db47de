"""The whole graph against the peers, and what can be done with that build."""

import functools
import json
import shlex
import shutil
import zlib
from collections.abc import Mapping
from itertools import chain, islice
from pathlib import Path

import h5py
import numpy as np
import tokenizers
from bench import COMMAND, PYTHON, RELEASE, Bench
from inputs import HEADLINE, as_jsonl, texts_of
from measure import HERE, Figures, measure, start_cold, table

import tok_assets

LARGE, OTHER, SMALL = "1.65 GB", "500 MB of other text", "300 MB, half of it in 30,000 files"
INPUTS = {LARGE: HEADLINE, OTHER: ("other",), SMALL: ("small-files", "multilingual")}
# For each tokenizer: the script's separator, its inputs, and the step between documents that the reference checks.
RACES = {
    "GPT-2": ("<|endoftext|>", (LARGE, OTHER, SMALL), 1),
    "Llama 3": ("<|end_of_text|>", (LARGE, OTHER), 10),
    "Mistral": ("</s>", (LARGE, OTHER), 50),
}
SEARCHES = [("in the beginning",), ("-i", "the"), ("-i", "файл не найден")]
GIGABYTES = 1.65  # Of text, in the large input.
N_ROUNDS = 5
SLICE = 1 << 22


def headline(bench: Bench) -> None:
    """The whole graph against the script, for each tokenizer and input."""
    ratios, details, against_release = [], [], []
    for label, (separator, inputs, step) in RACES.items():
        ratios.append([label, *[""] * len(INPUTS)])
        for column, size in enumerate(inputs, 1):
            corpora = {name: bench.inputs.get(name) for name in INPUTS[size]}
            settings = f'load = "{bench.tokenizer(label)}"\nseparator = "{separator}"\nbos = false'
            bench.configure(corpora, tokenizer=settings)
            commands = [RELEASE] * bool(RELEASE and (label, size) == ("GPT-2", LARGE)) + [COMMAND]
            script, *release, ours = _race(bench, label, list(corpora.values()), commands)
            _require_equal_ids(bench, bench.tokenizer(label), corpora, step)
            ratios[-1][column] = script.seconds / ours.seconds
            rate = round(sum(map(_size, corpora.values())) / 1e6 / ours.seconds)
            details.append(
                [label, size, ours.seconds, rate, int(ours.megabytes), script.seconds, int(script.megabytes)]
            )
            against_release += [[label, size, run.seconds, ours.seconds, ours.seconds / run.seconds] for run in release]
    table("Our rate over the script's", ["", *INPUTS], ratios)
    table("The same races", ["", "", "Seconds", "MB/s", "Peak MB", "Script, seconds", "Script, peak MB"], details)
    if against_release:
        table("The headline against the release", ["", "", "Release", "Now", "Time over its"], against_release)


def slow_tokenizers(bench: Bench) -> None:
    """WordPiece and Unigram on the prose corpus."""
    prose, rows = bench.inputs.get("prose"), []
    for label in ("BERT", "T5", "XLM-R"):
        bench.configure({"prose": prose}, tokenizer=f'load = "{bench.tokenizer(label)}"')
        checksums = set()

        def build(command: object, checksums: set[int] = checksums) -> Figures:
            run = bench.cold([prose], command, "build")
            checksums.add(zlib.crc32(tok_assets.open(bench.out / "tokens/prose.h5").tokens))
            return run

        *release, ours = bench.race(label, *(functools.partial(build, each) for each in (RELEASE, COMMAND) if each))
        assert len(checksums) == 1
        rows.append([label, ours.seconds, round(_size(prose) / 1e6 / ours.seconds), int(ours.megabytes)])
        rows[-1] += [figure for run in release for figure in (run.seconds, run.seconds / ours.seconds)]
    more = ["Release, seconds", "Times as fast"] * bool(RELEASE)
    table("WordPiece and Unigram", ["", "Seconds", "MB/s", "Peak MB", *more], rows)


def _race(bench: Bench, label: str, sources: list[Path], commands: list[object]) -> list[Figures]:
    """The script against a build by each command. The outputs of the script and of the last command stay."""

    def run_script() -> Figures:
        start_cold([bench.peer_out], sources, settle=True)
        return measure(PYTHON, HERE / "peer_gigatoken.py", bench.tokenizer(label), bench.peer_out, *sources)

    start_cold([bench.out], [])
    builds = (functools.partial(bench.cold, sources, command, "build", settle=True) for command in commands)
    return bench.race(f"{label}, the script and then builds", run_script, *builds, n_rounds=N_ROUNDS)


def after_build(bench: Bench) -> None:
    """Verifying, searching and refreshing the headline's build, and one of its corpora beside datatrove."""
    corpora = {name: bench.inputs.get(name) for name in HEADLINE}
    prose = corpora["prose"] = Path(shutil.copytree(corpora["prose"], bench.home / "prose", dirs_exist_ok=True))
    bench.configure(corpora)
    build = bench.cold(sources := list(corpora.values()), COMMAND, "build", settle=True)

    def run_limit() -> Figures:
        runs = [bench.limit("tokenizers", "jsonl", source) for source in sources]
        return runs[0]._replace(seconds=sum(run.seconds for run in runs))

    def run_verify() -> Figures:
        start_cold([], [*sources, bench.out])
        return measure(COMMAND, "verify", cwd=bench.home)

    limit, verify = bench.race("Verify", run_limit, run_verify)
    rows = [["`verify`", verify.seconds, f"{verify.seconds / limit.seconds:.2f} of its limit"]]
    rows.append(["`refresh`, no change", measure(COMMAND, "refresh", cwd=bench.home).seconds, ""])
    report = measure(COMMAND, "report", "--out", "report.html", cwd=bench.home)
    rows.append(["`report`", report.seconds, ""])
    for words in SEARCHES:
        [found] = bench.race(
            "Search", functools.partial(measure, COMMAND, "search", *words, cwd=bench.home), n_rounds=3
        )
        note = f"{GIGABYTES / found.seconds:.1f} GB/s; {found.output.splitlines()[-1].partition(' in ')[0]}"
        rows.append([f"`search {shlex.join(words)}`", found.seconds, note])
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
    note = f"{refresh.seconds / build.seconds:.2f} of the build's time; {share:.1%} of the corpus encoded again"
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

    small = corpora["multilingual"]
    peer = measure(bench.peer_python, HERE / "peer_datatrove.py", bench.tokenizer(), bench.peer_out / "ds", small)
    ours = tok_assets.open(bench.out / "tokens/multilingual.h5").tokens
    assert np.array_equal(np.fromfile(next((bench.peer_out / "ds").glob("*.ds")), "<u2")[:-1], ours[1:])
    rate, our_rate = _size(small) / 1e6 / peer.seconds, sum(map(_size, sources)) / 1e6 / build.seconds
    row = ["datatrove, on the multilingual corpus", peer.seconds, rate, our_rate / rate, int(peer.megabytes)]
    table("Beside datatrove", ["", "Seconds", "MB/s", "Our rate on 1.65 GB over it", "Peak MB"], [row])


def _require_equal_ids(bench: Bench, tokenizer: Path, corpora: Mapping[str, Path], step: int) -> None:
    """Both files must equal the script's, and each `step`th document the reference's ids for its whole text."""
    engine = tokenizers.Tokenizer.from_file(str(tokenizer)).compile()
    for name, folder in corpora.items():
        plain, ranked = (tok_assets.open(bench.out / f"{asset}/{name}.h5") for asset in ("tokens", "adaptive"))
        texts = (path.read_bytes().decode() for path in sorted(folder.rglob("*.txt")))
        for text, number in islice(zip(chain(texts, texts_of(folder)), range(len(plain)), strict=True), 0, None, step):
            expected = engine.encode(text, add_special_tokens=False, encode_special_tokens=True)
            assert np.array_equal(np.from_dlpack(expected.ids_dlpack), plain[number])
        for asset, ours in (("tokens", plain), ("adaptive", ranked)):
            with h5py.File(bench.peer_out / f"{name}.{asset}.h5") as theirs:
                assert np.array_equal(theirs["docs"], ours.docs) and len(theirs["tokens"]) == len(ours.tokens)
                for at in range(0, len(ours.tokens), SLICE):
                    assert np.array_equal(theirs["tokens"][at : at + SLICE], ours.tokens[at : at + SLICE])


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.*"))


def _part_sizes(path: Path) -> dict[int, int]:
    with h5py.File(path) as file:
        return {int(row[0]): int(row[2]) for row in file["parts"][:].reshape(-1, 5)}
