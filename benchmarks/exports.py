"""Each export beside its limit. Ratios hold within one run."""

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
from export_limits import LIMITS, run_limit

from tok_assets.exports.formats import FORMATS
from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions
from tok_assets.runtime.files import descriptor
from tok_assets.training.reader import TokenFile

N_ROUNDS = 3
SAMPLED_FORMATS, SAMPLE_TOKENS = ("examples", "text"), 200_000_000  # These are slow, and a sample shows their speed.


def exports(bench: Bench) -> None:
    source = bench.inputs.get("code")
    bench.configure({"code": source}, "[adaptive]\nenabled = false\n")
    bench.cold([source], COMMAND, "build")
    print(f"\n{export_table(bench.out / 'tokens/code.h5', bench.home)}", flush=True)


def export_table(path: Path, scratch: Path) -> str:
    lines = ["| Export | MB | Seconds | Limit | Ratio | Peak MB, less workers |", "|---|---:|---:|---:|---:|---:|"]
    scratch.mkdir(parents=True, exist_ok=True)
    for format in FORMATS:
        if format in ("nanogpt", "llmc") and TokenFile(path).tokens.itemsize > 2:
            continue
        # A fresh process for each, so that the peak is the export's own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            n_bytes, seconds, limit, peak = process.submit(_measure_export, format, path, scratch).result()
        figures = f"{n_bytes / 1e6:,.0f} | {seconds:.2f} | {limit:.2f} | {seconds / limit:.2f} | {peak / 1e6:.0f}"
        lines.append(f"| `{format}` | {figures} |")
    return "\n".join(lines)


def _measure_export(format: str, path: Path, scratch: Path) -> tuple[int, float, float, int]:
    sampled = format in SAMPLED_FORMATS
    options = ExportOptions(max_tokens=SAMPLE_TOKENS * sampled, marker="<|end of benchmark text|>", lossy_text=True)
    seconds, limits = [], []
    for _ in range(N_ROUNDS + 4 * (not sampled)):  # The others are over in a moment.
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            out, copy = Path(folder, "export"), Path(folder, "copy")
            os.sync()
            seconds.append(_seconds(export, format, [path], out, options))
            files = [file for file in out.rglob("*") if file.is_file()]
            n_bytes = sum(file.stat().st_size for file in files)
            if format in LIMITS:
                limits.append(_seconds(run_limit, format, path, options.max_tokens, copy))
                continue
            for file in files:  # Like the export, the copy reads from the page cache.
                shutil.copyfile(file, os.devnull)
            limits.append(_seconds(_copy, files, copy))
    # A copy that gets fresh pages takes five times as long, which would flatter the export.
    limit = statistics.median(limits) if format in LIMITS else min(limits)
    return n_bytes, statistics.median(seconds), limit, _peak_bytes()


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
