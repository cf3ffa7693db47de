"""Each export beside its limit, and a shuffle of one-line documents beside none. Ratios hold within one run."""

import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import COMMAND, Bench
from export_limits import LIMITS, run_limit, time_parquet
from measure import table

from tok_assets.exports.formats import FORMATS
from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions
from tok_assets.runtime.files import descriptor

N_ROUNDS = 3
SAMPLE = {"max_tokens": 50_000_000}  # For the slow formats, whose speed a sample shows.
OPTIONS = {
    "parquet": SAMPLE,
    "parquet --packing whole": SAMPLE | {"packing": "whole", "max_seq_len": 2048},
    "examples": SAMPLE,
    "text": SAMPLE | {"marker": "<|end of benchmark text|>", "lossy_text": True},
}


def exports(bench: Bench) -> None:
    sources = {name: bench.inputs.get(name) for name in ("code", "lines")}
    lines = f'[corpus.lines]\nsource = "{sources["lines"]}"\nsplit = "line"\n'
    bench.configure({"code": sources["code"]}, f"[adaptive]\nenabled = false\n{lines}")
    bench.cold([], COMMAND, "build")
    rows = []
    for label in sorted(dict.fromkeys([*FORMATS, *OPTIONS]), key=lambda label: list(FORMATS).index(label.split()[0])):
        # A fresh process for each, so that the peak is the export's own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(_beside_limit, label, bench.out / "tokens/code.h5", bench.home).result()
        rows.append([f"`{label}`", *figures])
    table("Exporting", ["Export", "MB", "Seconds", "Limit", "Ratio", "Peak MB, less workers"], rows)
    header = ["10 million lines", "Unshuffled", "Shuffled", "Ratio"]
    table("Shuffling one-line documents", header, [_shuffling(bench.out / "tokens/lines.h5", bench.home)])


def _beside_limit(label: str, path: Path, scratch: Path) -> list[object]:
    format, options = label.split()[0], ExportOptions(**OPTIONS.get(label, {}))
    seconds, limits, peak = [], [], 0
    shutil.copyfile(path, os.devnull)  # Both sides read from the page cache.
    for _ in range(N_ROUNDS):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            out, copy = Path(folder, "export"), Path(folder, "copy")
            os.sync()
            seconds.append(_seconds(export, format, [path], out, options))
            peak = peak or _peak_bytes()  # Before a limit has run in this process.
            files = [file for file in out.rglob("*") if file.is_file()]
            n_bytes = sum(file.stat().st_size for file in files)
            if format == "parquet":
                limits.append(time_parquet(out / "train.parquet", copy))
            elif format in LIMITS:
                limits.append(_seconds(run_limit, format, path, options.max_tokens, copy))
            else:
                for file in files:
                    shutil.copyfile(file, os.devnull)
                limits.append(_seconds(_copy, files, copy))
    # A copy that gets fresh pages takes five times as long, which would flatter the export.
    limit = statistics.median(limits) if format in (*LIMITS, "parquet") else min(limits)
    ours = statistics.median(seconds)
    return [round(n_bytes / 1e6), ours, limit, ours / limit, round(peak / 1e6)]


def _shuffling(path: Path, scratch: Path) -> list[object]:
    def once(shuffle: str) -> float:
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            os.sync()
            return _seconds(export, "datatrove", [path], Path(out), ExportOptions(shuffle=shuffle))

    shutil.copyfile(path, os.devnull)
    rounds = [(once("no"), once("yes")) for _ in range(N_ROUNDS + 2)]
    plain, shuffled = map(statistics.median, zip(*rounds, strict=True))
    return ["`datatrove`, seconds", plain, shuffled, shuffled / plain]


def _copy(files: list[Path], stem: Path) -> None:
    for number, file in enumerate(files):
        with descriptor(shutil.copyfile(file, f"{stem}{number}")) as fd:
            os.fsync(fd)


def _peak_bytes() -> int:
    if sys.platform == "linux":  # There, ru_maxrss would start from the parent's size.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
