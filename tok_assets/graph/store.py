"""The build folder: its lock, its work files, and the records beside the outputs. Each stage names its own paths.

history/   the tokenizers, rank maps and held-out arrays that a build took out of use
state/     what is known about the outputs: the tokenizer's facts, marks of damage, the paths given with --source
work/      drafts; the next run resumes a large corpus's tokens from them
dagster/   the Dagster home, unless DAGSTER_HOME names another
"""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import xxhash

from tok_assets.errors import UserError
from tok_assets.runtime.files import atomic, descriptor, make_folder, write_bytes

Record = TypeVar("Record")


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / "work/scratch.unfinished"  # For drafts that are not worth resuming.

    def names(self) -> list[str]:
        """The corpora that have outputs, or a start on them."""
        return sorted(path.name for path in self.root.glob("corpus/*") if path.is_dir() and os.listdir(path))

    @contextmanager
    def lock(self, on_wait: Callable[[str], None]) -> Iterator[None]:
        """One writer at a time. The system frees the lock when its process ends, however that happens."""
        self.root.mkdir(parents=True, exist_ok=True)
        with descriptor(self.root / ".lock", os.O_RDWR | os.O_CREAT) as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait(f"Another run is writing to {self.root}. Waiting for it to finish.")
                fcntl.flock(fd, fcntl.LOCK_EX)
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(parents=True)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def work_folder(self, stage: str, name: str) -> Path:
        return self.root / f"work/{stage}-{name}.unfinished"

    def publish_file(self, draft: Path, target: Path) -> None:
        """The draft keeps its own name too, because later stages may still be reading it by that name."""
        with atomic(target) as temporary:
            temporary.unlink(missing_ok=True)
            try:
                os.link(draft, temporary)
            except OSError:  # Some file systems have no hard links.
                shutil.copyfile(draft, temporary)
        self._mark_of(target).unlink(missing_ok=True)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._mark_of(path).unlink(missing_ok=True)

    def mark_damaged(self, path: Path) -> None:
        """Make sure that nothing of a file is used again. An output stays in place until it is replaced."""
        if path.is_relative_to(self.root / "work"):
            path.unlink(missing_ok=True)
        elif path.is_relative_to(self.root) and path.is_file():
            make_folder(self._mark_of(path).parent)
            self._mark_of(path).touch()

    def is_marked_damaged(self, path: Path) -> bool:
        return self._mark_of(path).exists()

    def _mark_of(self, path: Path) -> Path:
        return self.root / f"state/{'-'.join(path.relative_to(self.root).parts)}.damaged"

    def keep_in_history(self, path: Path, version: str) -> Path:
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(path.stat().st_mtime))
        kept = self.root / "history" / f"{path.stem}-{stamp}-{xxhash.xxh32_hexdigest(version.encode())}{path.suffix}"
        self.publish_file(path, kept)
        return kept

    def state(self, name: str, kind: type[Record]) -> Record | None:
        return read_record(self.root / f"state/{name}.record", kind)

    def write_state(self, name: str, record: object) -> None:
        write_record(self.root / f"state/{name}.record", record)

    def explain(self, error: OSError) -> UserError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return UserError(
                f"The disk of {self.root} is full. Earlier outputs are whole. Free some space and run again; "
                "finished parts are kept."
            )
        place = error.filename2 or error.filename or self.root
        return UserError(f"{place}: {error.strerror or error}. Put that right and run again.")


def write_record(path: Path, record: Any) -> None:
    content = msgspec.msgpack.encode(record)
    write_bytes(path, xxhash.xxh3_64_digest(content) + content)


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """None if the record is absent, damaged or of another shape, all of which mean making it anew."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        content = memoryview(path.read_bytes())
        if content[:8] == xxhash.xxh3_64_digest(content[8:]):
            return msgspec.msgpack.decode(content[8:], type=kind)
    return None
