"""Time a whole process, and the peak memory of its tree."""

import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

BIN = Path(sys.executable).parent
HERE = Path(__file__).parent
SAMPLE_SECONDS = 0.1  # Looking more often takes time from a process that uses every core.
SETTLE_SECONDS = 2  # A virtual machine takes freed memory back about this fast; without a pause, order would matter.


class Figures(NamedTuple):
    seconds: float
    megabytes: float  # The sum of resident sizes, which counts shared libraries once for each process.
    output: str
    driver_seconds: float = 0.0  # The processor time of the first process alone.


def measure(*command: object, cwd: Path | None = None) -> Figures:
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], cwd=cwd, stdout=output, stderr=output)
        tree, n_samples = [process], 0
        has_ended = os.pidfd_open(process.pid)
        while not select.select([has_ended], [], [], SAMPLE_SECONDS)[0]:
            with suppress(psutil.Error):
                if n_samples % 10 == 0:  # Finding the children costs much more than asking them.
                    tree = [process, *process.children(recursive=True)]
                n_samples += 1
                peak = max(peak, sum(member.memory_info().rss for member in tree))
        seconds = time.perf_counter() - started
        os.close(has_ended)
        times = process.cpu_times()  # An ended process keeps them until it is waited for.
        process.wait()
        output.seek(0)
        said = output.read()
    if process.returncode:
        raise subprocess.SubprocessError(f"{command} failed:\n{said[-3000:]}")
    return Figures(seconds, peak / 1e6, said, times.user + times.system)


def start_cold(outputs: list[Path], inputs: list[Path], *, settle: bool = False) -> None:
    """No outputs, nothing waiting to be written, and the inputs in the page cache."""
    for folder in outputs:
        _set_aside(folder)
    os.sync()
    settled = time.monotonic() + SETTLE_SECONDS * settle
    buffer = bytearray(1 << 20)
    for root in inputs:
        for folder, _, names in os.walk(root):
            for name in names:
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass
    time.sleep(max(settled - time.monotonic(), 0))


def _set_aside(folder: Path) -> None:
    """Its files are emptied. For a minute after deleting many, ext4 searches long for each new file's inode."""
    if folder.exists():
        for path in folder.rglob("*"):
            if path.is_file():
                os.truncate(path, 0)
        folder.rename(tempfile.mkdtemp(".emptied", dir=folder.parent))


def table(title: str, header: list[str], rows: list[list[object]]) -> None:
    def cell(value: object) -> str:
        return f"{value:.2f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)

    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines), flush=True)
