"""The loader beside a hand-written loop. Ratios hold within one run.

python benchmarks/training.py data/build/tokens/code.h5
"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np

from tok_assets.training.loader import Loader
from tok_assets.training.reader import TokenFile

BATCH_SIZE, LENGTH = 32, 1024
N_BATCHES = 1000
N_ROUNDS = 3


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


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=Path, help="a file in the build's tokens/ folder")
    arguments = parser.parse_args()
    print(loader_table(arguments.tokens))
