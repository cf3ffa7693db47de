"""The benchmarks behind docs/performance.md: run.py [--data DIR] [--rounds N] [SECTION...]

Every figure is a whole process, start-up included. TOK_ASSETS_PEER_PYTHON names the peers' environment.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import sys
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import tokenizers
import training
from inputs import HEADLINE, Inputs, as_jsonl, texts_of
from measure import BIN, HERE, Figures, measure, start_cold, table

import tok_assets

PYTHON, COMMAND = sys.executable, BIN / "tok-assets"
TOKENIZERS = {
    "GPT-2": "openai-community/gpt2",
    "RoBERTa": "FacebookAI/roberta-base",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "BERT": "google-bert/bert-base-uncased",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "T5": "google-t5/t5-small",
}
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
NO_RANKS = "[adaptive]\nenabled = false\n"


class Bench:
    def __init__(self, data: Path, rounds: int) -> None:
        self.inputs, self.rounds = Inputs(data), rounds
        self.home = data / "project"
        self.out, self.peer_out = self.home / "data/build", self.home / "peer"
        self.home.mkdir(parents=True, exist_ok=True)
        self.peer_python = os.environ["TOK_ASSETS_PEER_PYTHON"]
        self.baseline: Figures | None = None

    def headline(self) -> None:
        """The whole graph against the two peers; then what can be done with that build."""
        corpora = {name: self.inputs.get(name) for name in HEADLINE}
        shutil.copytree(corpora["prose"], editable := self.home / "prose", dirs_exist_ok=True)
        corpora["prose"] = editable
        ours, script = self._race(corpora)
        self.baseline = ours
        self._require_equal_ids(corpora)
        small = corpora["multilingual"]
        peer = measure(self.peer_python, HERE / "peer_datatrove.py", self._tokenizer(), self.peer_out / "ds", small)
        file = tok_assets.open(self.out / "tokens/multilingual.h5")
        assert np.array_equal(np.fromfile(next((self.peer_out / "ds").glob("*.ds")), "<u2")[:-1], file.tokens[1:])
        n_bytes = sum(map(_size, corpora.values()))
        runs = {"`tok-assets build`": (ours, n_bytes), "gigatoken script": (script, n_bytes)}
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
        self._after_build(editable, script)
        print(f"\n{training.report(self.out / 'tokens/code.h5', self.home)}", flush=True)

    def other_text(self) -> None:
        folder = self.inputs.get("other")
        ours, script = self._race({"other": folder})
        row = [round(_size(folder) / 1e6), ours.seconds, script.seconds, script.seconds / ours.seconds]
        table("Other text", ["MB", "`tok-assets build`", "gigatoken script", "Our rate over it"], [row])

    def paths(self) -> None:
        rows = []
        for label, (name, shared_out, parser) in PATHS.items():
            source, for_limit = self.inputs.get(name), self.inputs.get(shared_out or name)
            more = NO_RANKS + '[read]\nsplit = "line"\n' * (parser == "lines")
            if name == "many-corpora":
                self._configure({}, f'{more}[paths]\ncorpora = "{source}"\n')
            else:
                self._configure({"corpus": source}, more)
            rows.append([label, *self._against_limit(source, self._tokenizer(), "gigatoken", parser, for_limit)])
            if name == "many-corpora":
                rows.append(["200 corpora, with Dagster", self._cold([source], COMMAND, "build").seconds, "", "", ""])
            if name == "gigabyte":
                self._require_ids_of_the_whole(source / "whole.md")
        source = self.inputs.get("as-jsonl")
        for label in list(TOKENIZERS)[1:]:
            self._configure({"corpus": source}, NO_RANKS, f'load = "{self._tokenizer(label)}"')
            engine = "gigatoken" if label == "RoBERTa" else "tokenizers"
            rows.append([label, *self._against_limit(source, self._tokenizer(label), engine, "jsonl", source)])
        table("Each path against its limit", ["Path", "Seconds", "Limit", "Ratio", "Peak MB"], rows)

    def interfaces(self) -> None:
        dagster, module = BIN / "dagster", ("-m", "tok_assets.definitions")
        ways = {
            "Without Dagster": (PYTHON, HERE / "without_dagster.py"),
            "`tok-assets build`": (COMMAND, "build"),
            "`dagster asset materialize`": (
                dagster,
                "asset",
                "materialize",
                *module,
                "--select",
                "*",
                "--partition",
                "c",
            ),
        }
        rows: dict[str, list[object]] = {name: [] for name in (*ways, "`tok_assets.pack`, tokens only")}
        for source in (HERE.parent / "data/corpora/speeches", self.inputs.get("prose")):
            self._configure({"c": source})
            texts = f"(json.loads(line)['text'] for path in glob.glob('{source}/*') for line in open(path, 'rb'))"
            tokenizer = f"tok_assets.load_tokenizer('{self._tokenizer()}')"
            code = f"import glob, json, tok_assets; tok_assets.pack({texts}, {tokenizer}, '{self.out}/c.h5')"
            for row, command in zip(rows.values(), (*ways.values(), (PYTHON, "-c", code)), strict=True):
                row.append(self._cold([source], *command).seconds)
        table("Each way in", ["Seconds", "0.4 MB", "275 MB"], [[name, *row] for name, row in rows.items()])
        starts = {
            "`tok-assets --help`": (COMMAND, "--help"),
            "`import tok_assets`": (PYTHON, "-c", "import tok_assets"),
            "the same, with the reader": (PYTHON, "-c", "import tok_assets; tok_assets.open"),
            "`import numpy, h5py`": (PYTHON, "-c", "import numpy, h5py"),
        }
        table(
            "Start-up",
            ["", "Seconds"],
            [[name, min(measure(*command).seconds for _ in range(3))] for name, command in starts.items()],
        )

    def bpe(self) -> None:
        prose = self.inputs.get("prose")
        texts = f"(json.loads(line)['text'] for path in sorted(glob.glob('{prose}/*')) for line in open(path, 'rb'))"
        code = f"import glob, json, tok_assets; tok_assets.train_tokenizer({texts}).save('{self.out}/tokenizer.json')"
        ours = self._cold([prose], PYTHON, "-c", code)
        peer = measure(self.peer_python, HERE / "training_peers.py", "tokenizers", prose)
        assert json.loads(peer.output) == json.loads((self.out / "tokenizer.json").read_bytes())["model"]["merges"]
        runs = {
            "tok-assets": ours,
            "tokenizers 0.23": peer,
            "bare ffbpe": measure(PYTHON, HERE / "training_peers.py", "ffbpe", prose),
        }
        rows = [[name, run.seconds, run.seconds / ours.seconds, int(run.megabytes)] for name, run in runs.items()]
        table("Training 32,000 tokens on the prose corpus", ["", "Seconds", "Our rate over it", "Peak MB"], rows)

    def dask(self) -> None:
        import distributed

        corpora = {name: self.inputs.get(name) for name in HEADLINE}
        with distributed.LocalCluster(host="127.0.0.1", threads_per_worker=1, dashboard_address=None) as cluster:
            self._configure(corpora, f'[compute]\nscheduler = "{cluster.scheduler_address}"\n')
            run = self._cold(list(corpora.values()), PYTHON, HERE / "without_dagster.py")
        table("On Dask", ["Seconds", "The driver's processor seconds"], [[run.seconds, float(run.output.split()[-1])]])

    def scale(self) -> None:
        """Needs 70 GB of disk. The tenfold input is deleted afterwards."""
        corpora = {name: self.inputs.get(name) for name in HEADLINE}
        self._configure(corpora)
        once = self.baseline or self._cold(list(corpora.values()), COMMAND, "build")
        tenfold = self.inputs.get("tenfold")
        self._configure({name: tenfold / name for name in HEADLINE})
        start_cold([self.out], [])
        ten = measure(COMMAND, "build", cwd=self.home)
        start_cold([self.out, tenfold], [])
        row = [ten.seconds, ten.seconds / once.seconds, int(ten.megabytes), ten.megabytes / once.megabytes]
        table("Ten times the input", ["Seconds", "Times as long", "Peak MB", "Times as much"], [row])

    def _after_build(self, prose: Path, script: Figures) -> None:
        verify = measure(COMMAND, "verify", cwd=self.home)
        sources = [self.inputs.get(name) for name in HEADLINE]
        limit = sum(self._limit(self._tokenizer(), "tokenizers", "jsonl", source).seconds for source in sources)
        rows = [["`verify`", verify.seconds, f"{verify.seconds / limit:.2f} of its limit"]]
        rows.append(["`refresh`, no change", measure(COMMAND, "refresh", cwd=self.home).seconds, ""])
        shard = prose / "001.jsonl"
        lines = shard.read_bytes().splitlines(keepends=True)
        ends = np.cumsum([len(line) for line in lines])
        start, stop = np.searchsorted(ends, [20e6, 20e6 + _size(prose) / 100])
        changed = as_jsonl(f"New: {json.loads(line)['text']}" for line in lines[start:stop])
        shard.write_bytes(b"".join([*lines[:start], changed, *lines[stop:]]))
        keys = _part_sizes(self.out / "tokens/prose.h5")
        refresh = measure(COMMAND, "refresh", cwd=self.home)
        after = _part_sizes(self.out / "tokens/prose.h5")
        share = sum(size for key, size in after.items() if key not in keys) / sum(after.values())
        note = f"{refresh.seconds / script.seconds:.2f} of the script's time; {share:.1%} of the corpus encoded again"
        rows.append(["`refresh`, 1% of prose replaced", refresh.seconds, note])
        other = self.home / "small"
        other.mkdir(exist_ok=True)
        options = ("--source", self.inputs.get("small-files"), "--config", other / "tok-assets.toml")
        options[3].write_text(f'[tokenizer]\nload = "{self._tokenizer()}"\n')
        measure(COMMAND, "build", *options)
        rows.append(["`refresh`, no change, 30,000 files", measure(COMMAND, "refresh", *options).seconds, ""])
        rows.append(["`import dagster`", measure(PYTHON, "-c", "import dagster").seconds, ""])
        shutil.rmtree(other)
        table("After the build", ["", "Seconds", ""], rows)

    def _race(self, corpora: Mapping[str, Path]) -> tuple[Figures, Figures]:
        """Medians of alternating runs, with the highest peak. The last outputs of both stay."""
        self._configure(corpora)
        ours, script, sources = [], [], list(corpora.values())
        start_cold([self.out], [])
        for _ in range(self.rounds):
            start_cold([self.peer_out], sources, settle=True)
            script.append(measure(PYTHON, HERE / "peer_gigatoken.py", self._tokenizer(), self.peer_out, *sources))
            start_cold([self.out], sources, settle=True)
            ours.append(measure(COMMAND, "build", cwd=self.home))
        print(
            "Each round, ours and the script's:",
            *(f"{a.seconds:.1f}/{b.seconds:.1f}" for a, b in zip(ours, script, strict=True)),
        )
        first, second = (
            Figures(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs), "")
            for runs in (ours, script)
        )
        return first, second

    def _against_limit(self, source: Path, tokenizer: Path, engine: str, parser: str, for_limit: Path) -> list[object]:
        start_cold([self.out], [for_limit])
        limit = self._limit(tokenizer, engine, parser, for_limit)
        ours = self._cold([source], PYTHON, HERE / "without_dagster.py", "tokens")
        return [ours.seconds, limit.seconds, ours.seconds / limit.seconds, int(ours.megabytes)]

    def _limit(self, tokenizer: Path, engine: str, parser: str, source: Path) -> Figures:
        shutil.rmtree(self.peer_out, ignore_errors=True)
        return measure(PYTHON, HERE / "limit.py", tokenizer, engine, parser, source, self.peer_out)

    def _cold(self, sources: list[Path], *command: object) -> Figures:
        start_cold([self.out], sources)
        return measure(*command, cwd=self.home)

    def _configure(self, corpora: Mapping[str, Path], more: str = "", tokenizer: str = "") -> None:
        tables = "".join(f'[corpus.{name}]\nsource = "{source}"\n' for name, source in corpora.items())
        tokenizer = tokenizer or f'load = "{self._tokenizer()}"'
        (self.home / "tok-assets.toml").write_text(f"[tokenizer]\n{tokenizer}\n{more}{tables}")

    def _tokenizer(self, label: str = "GPT-2") -> Path:
        path = self.inputs.root / "tokenizers" / label.lower() / "tokenizer.json"
        if not path.exists():
            tok_assets.load_tokenizer(TOKENIZERS[label]).save(path)
        return path

    def _require_equal_ids(self, corpora: Mapping[str, Path]) -> None:
        """Every document against the reference, run here on whole texts; and both files against the script's."""
        engine = tokenizers.Tokenizer.from_file(str(self._tokenizer())).compile()
        for name, folder in corpora.items():
            plain, ranked = (tok_assets.open(self.out / f"{asset}/{name}.h5") for asset in ("tokens", "adaptive"))
            for text, ids in zip(texts_of(folder), plain, strict=True):
                expected = engine.encode(text, add_special_tokens=False, encode_special_tokens=True)
                assert np.array_equal(np.from_dlpack(expected.ids_dlpack), ids)
            for asset, ours in (("tokens", plain), ("adaptive", ranked)):
                with h5py.File(self.peer_out / f"{name}.{asset}.h5") as theirs:
                    assert np.array_equal(theirs["docs"], ours.docs)
                    for at in range(0, len(ours.tokens), 1 << 22):
                        assert np.array_equal(theirs["tokens"][at : at + (1 << 22)], ours.tokens[at : at + (1 << 22)])
            for at in range(0, len(plain.tokens), 1 << 20):
                assert np.array_equal(
                    ranked.inverse[ranked.tokens[at : at + (1 << 20)]], plain.tokens[at : at + (1 << 20)]
                )

    def _require_ids_of_the_whole(self, path: Path) -> None:
        """This takes 15 GB of memory."""
        engine = tokenizers.Tokenizer.from_file(str(self._tokenizer())).compile()
        whole = engine.encode(path.read_bytes().decode(), add_special_tokens=False, encode_special_tokens=True)
        assert np.array_equal(np.from_dlpack(whole.ids_dlpack), tok_assets.open(self.out / "tokens/corpus.h5")[0])


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _part_sizes(path: Path) -> dict[int, int]:
    with h5py.File(path) as file:
        return {int(row[0]): int(row[2]) for row in file["parts"][:].reshape(-1, 5)}


def main() -> None:
    sections = ["headline", "other_text", "paths", "interfaces", "bpe", "dask", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=sections, help=f"any of: {' '.join(sections)}")
    parser.add_argument("--data", type=Path, default=HERE.parent / "data/bench", help="where inputs are kept")
    parser.add_argument("--rounds", type=int, default=3, help="of the races against the gigatoken script")
    arguments = parser.parse_args()
    os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
    compileall.compile_dir(HERE.parent / "tok_assets", quiet=1)  # As an installed package is.
    bench = Bench(arguments.data.resolve(), arguments.rounds)
    for section in arguments.sections:
        getattr(bench, section)()
    shutil.rmtree(bench.home)


if __name__ == "__main__":
    main()
