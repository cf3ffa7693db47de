"""A stage's new file. It has a random name in a work folder until the caller publishes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tok_assets.hdf5.file import ArrayFile
from tok_assets.runtime.files import random_name


class Written(NamedTuple):
    file: ArrayFile
    reused_share: float = 0.0


@contextmanager
def new_path(folder: Path, suffix: str = ".h5") -> Iterator[Path]:
    """Yield a path to write to, and remove it on failure. It is random, since on a cluster a task can run twice."""
    path = folder / f"{random_name()}{suffix}"
    try:
        yield path
    except BaseException:
        path.unlink(missing_ok=True)
        raise
