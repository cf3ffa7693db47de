"""Plans: HDF5 files that can be written if they are needed. Making one does no work."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tok_assets.arrays.output import Written
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress


class Plan(NamedTuple):
    asset: str
    name: str | None
    fingerprint: str
    write: Callable[[Path], Written]
    is_resumable: bool = False


def write_plans(plans: Sequence[Plan], folders: Sequence[Path], pool: Pool, progress: Progress) -> list[Written]:
    return [plan.write(folder) for plan, folder in zip(plans, folders, strict=True)]
