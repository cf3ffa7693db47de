"""Plans: HDF5 files that can be written if they are needed. Making one does no work."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from tok_assets.hdf5.file import ArrayFile
from tok_assets.runtime.files import random_name
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Advance, Progress
from tok_assets.runtime.settings import ComputeSettings


class Written(NamedTuple):
    file: ArrayFile
    reused_share: float = 0.0


Result = TypeVar("Result")
Attempt = Callable[[Path], Written | None]
SharedWrite = Callable[[Pool, Advance, Path], Written]


class Errand(NamedTuple):
    """A small file, which a worker writes whole. Laying out hundreds of them would keep the driver busy."""

    attempts: Callable[[], list[Attempt]]  # A later one costs more to send, and is for a worker that answers None.
    label: str  # For progress, as is `n_bytes`.
    n_bytes: int
    expected_bytes: int  # For `Pool.expect`.
    in_threads: bool = False


@dataclass(frozen=True)
class Plan:
    asset: str
    name: str | None
    fingerprint: str
    write: Callable[[Path], Written] | Errand
    is_resumable: bool = False  # Then it needs a folder of its own, with what earlier attempts left.


def write_plans(plans: Sequence[Plan], folders: Sequence[Path], pool: Pool, progress: Progress) -> list[Written]:
    """Write each under a new name in its folder. They are for one asset, and the errands among them share a task."""
    errands = {at: plan.write for at, plan in enumerate(plans) if isinstance(plan.write, Errand)}
    written = _run_errands(errands, folders, pool, progress) if errands else {}
    for at, plan in enumerate(plans):
        if not isinstance(plan.write, Errand):
            written[at] = _write_new(plan.write, folders[at], is_resumable=plan.is_resumable)
    return [written[at] for at in range(len(plans))]


def pass_over(
    tokens: ArrayFile, write: SharedWrite, label: str, pool: Pool, progress: Progress
) -> Callable[[Path], Written] | Errand:
    """For a file that takes one pass over `tokens`: on all workers, or as an errand if the pass is one task anyway."""
    _, n_tokens, dtype = tokens.places["tokens"]
    n_bytes, expected_bytes = n_tokens * dtype.itemsize, n_tokens // 2

    def share_out(path: Path) -> Written:
        pool.expect(expected_bytes)
        return write(pool, progress.expect(label, n_bytes), path)

    if n_bytes > pool.task_bytes:
        return share_out
    return Errand(lambda: [functools.partial(without_helpers, write)], label, n_bytes, expected_bytes)


def without_helpers(write: SharedWrite, path: Path) -> Written:
    """Runs on a worker."""
    return write(Pool(ComputeSettings(workers=1)), lambda _: None, path)


def _run_errands(
    errands: dict[int, Errand], folders: Sequence[Path], pool: Pool, progress: Progress
) -> dict[int, Written]:
    """One asset's errands differ only in their size and in what they write."""
    first, n_bytes = next(iter(errands.values())), sum(errand.n_bytes for errand in errands.values())
    pool.expect(sum(errand.expected_bytes for errand in errands.values()))
    advance = progress.expect(first.label, n_bytes)
    written: dict[int, Written] = {}
    for turn in zip(*(errand.attempts() for errand in errands.values()), strict=True):
        if task := {at: (attempt, folders[at]) for at, attempt in zip(errands, turn, strict=True) if at not in written}:
            (more,) = pool.map(attempt_each, [task], in_threads=first.in_threads)
            written |= more
    advance(n_bytes)
    return written


def attempt_each(task: dict[int, tuple[Attempt, Path]]) -> dict[int, Written]:
    """Runs on a worker. It chooses the names, since on a cluster a task can be running twice."""
    return {at: written for at, (attempt, folder) in task.items() if (written := _write_new(attempt, folder))}


def _write_new(write: Callable[[Path], Result], folder: Path, *, is_resumable: bool = False) -> Result:
    path = folder / f"{random_name()}.h5"
    try:
        return write(path)
    except BaseException:
        if not is_resumable:
            path.unlink(missing_ok=True)
        raise
