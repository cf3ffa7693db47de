"""The loader beside a hand-written loop, and each export beside its limit. Ratios hold within one run.

python benchmarks/training.py data/build/tokens/code.h5 /some/scratch/folder
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
from export_limits import LIMITS, run_limit

from tok_assets.exports.run import export
from tok_assets.exports.settings import FORMATS, ExportOptions
from tok_assets.runtime.files import descriptor
from tok_assets.training.loader import Loader
from tok_assets.training.reader import TokenFile

BATCH_SIZE, LENGTH = 32, 1024
N_BATCHES = 1000
N_ROUNDS = 3
SAMPLED_FORMATS, SAMPLE_TOKENS = ("examples", "text"), 200_000_000  # These are slow, and a sample shows their speed.


def report(path: Path, scratch: Path) -> str:
    """Both tables, in Markdown."""
    return f"{loader_table(path)}\n\n{export_table(path, scratch)}"


def loader_table(path: Path) -> str:
    file = TokenFile(path)
    train, _ = file.hold_out(by="hash" if len(file) > 1000 else "tail")
    loaders = {
        "`Loader`": Loader(file, LENGTH, BATCH_SIZE),
        "`Loader`, 1% held out": Loader(train, LENGTH, BATCH_SIZE),
        "`Loader`, two weighted sources": Loader([file, file], LENGTH, BATCH_SIZE, weights=[3, 1]),
    }
    contenders: dict[str, Iterator[object]] = {"`np.memmap`, slice and stack": _slice_and_stack(file)}
    contenders |= {name: chain.from_iterable(repeat(loader)) for name, loader in loaders.items()}
    # Taking turns gives each the same share of a noisy machine. The first round only maps the pages.
    rounds = [[_seconds(_drain, batches) for batches in contenders.values()] for _ in range(N_ROUNDS + 1)]
    seconds = np.median(rounds[1:], axis=0)
    lines = [f"| Shuffled batches of {BATCH_SIZE} × {LENGTH:,} | Batches/s | Speed-up |", "|---|---:|---:|"]
    lines += [
        f"| {name} | {N_BATCHES / own:,.0f} | {seconds[0] / own:.1f} |"
        for name, own in zip(contenders, seconds, strict=True)
    ]
    return "\n".join(lines)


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


def _slice_and_stack(file: TokenFile) -> Iterator[object]:
    place = file.mapped.places["tokens"]
    tokens = np.memmap(file.path, place.dtype, "r", place.offset, (place.length,))
    random = np.random.default_rng(0)
    while True:
        starts = random.integers(len(tokens) - LENGTH, size=BATCH_SIZE)
        inputs = np.stack([tokens[start : start + LENGTH].astype(np.int64) for start in starts])
        targets = np.stack([tokens[start + 1 : start + 1 + LENGTH].astype(np.int64) for start in starts])
        yield inputs, targets


def _drain(batches: Iterator[object]) -> None:
    for _ in islice(batches, N_BATCHES):
        pass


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=Path, help="a file in the build's tokens/ folder")
    parser.add_argument("scratch", type=Path, help="a folder with room for three times that file")
    arguments = parser.parse_args()
    print(report(arguments.tokens, arguments.scratch))
