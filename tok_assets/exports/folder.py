"""An export's folder. A manifest tells our files from the user's, and new files move in only when all are whole."""

import fcntl
import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tok_assets.errors import UserError
from tok_assets.runtime.files import atomic, descriptor, publish, release_cache, write_at

MANIFEST = ".tok-assets-export.json"
STAGING = ".tok-assets-export.partial"
MARK_BYTES = 1 << 16
FLUSH_BYTES = 8 << 20
KEPT_FLUSHES = 4


class Manifest(NamedTuple):
    corpora: list[str]
    marks: dict[str, list[str]]  # By file: the versions of it that are ours.


class Output(io.RawIOBase):
    """A file being written. Its pages go to the disk as they fill, so the final sync has little left to do."""

    def __init__(self, path: Path, fd: int) -> None:
        self.path, self.fd = path, fd  # `path` is where the file will appear.
        self.size = self._flushed = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        n_bytes = memoryview(data).nbytes
        write_at(self.fd, data, self.size)
        self.size += n_bytes
        if self.size - self._flushed >= FLUSH_BYTES:
            # Going back over earlier ranges frees the pages that have been written out since.
            start = max(0, self._flushed - KEPT_FLUSHES * FLUSH_BYTES)
            release_cache(self.fd, start, self.size - start)
            self._flushed = self.size
        return n_bytes

    def rewrite_header(self, header: bytes) -> None:
        write_at(self.fd, header, 0)


class ExportFolder:
    def __init__(self, path: Path, corpora: Sequence[str]) -> None:
        self._path, self._staging, self._corpora = path, path / STAGING, corpora
        self._names: list[str] = []
        self._marks = read_manifest(path).marks

    @contextmanager
    def create(self, name: str) -> Iterator[Output]:
        self._require_ours(name)
        staged = self._staging / name
        staged.parent.mkdir(parents=True, exist_ok=True)
        self._names.append(name)
        with descriptor(staged, os.O_RDWR | os.O_CREAT | os.O_EXCL) as fd:
            yield Output(self._path / name, fd)
            os.fsync(fd)  # Now, so that the renames at the end follow each other at once.

    def commit(self) -> None:
        new = {name: [_mark(self._staging / name)] for name in self._names}
        names = sorted(self._marks.keys() | new.keys())
        for name in names:
            self._require_ours(name)
        # Until the last rename a file may be of either export, and both must count as ours after a kill.
        self._write_manifest({name: self._marks.get(name, []) + new.get(name, []) for name in names})
        for name in self._marks.keys() - new.keys():
            (self._path / name).unlink(missing_ok=True)
            if "/" in name:
                with suppress(OSError):
                    (self._path / name).parent.rmdir()
        for name in new:
            publish({self._staging / name: self._path / name})
        self._write_manifest(new)

    def _require_ours(self, name: str) -> None:
        path = self._path / name
        if os.path.lexists(path) and not (path.is_file() and _mark(path) in self._marks.get(name, ())):
            raise UserError(
                f"{path} is in the way, and is not a file as an earlier export left it. "
                "Move it away, or export to another folder."
            )

    def _write_manifest(self, marks: dict[str, list[str]]) -> None:
        with atomic(self._path / MANIFEST) as temporary:
            temporary.write_text(json.dumps({"corpora": self._corpora, "files": marks}, indent=1))


@contextmanager
def export_folder(path: Path, corpora: Sequence[str] = ()) -> Iterator[ExportFolder]:
    """Replace the export in `path` by the files created in the batch, or on failure leave it as it is."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with descriptor(path) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another export is writing to {path}. Wait for it, or use another folder.") from None
            except OSError:
                pass  # NFS cannot lock a folder.
            shutil.rmtree(path / STAGING, ignore_errors=True)  # What a killed export left.
            try:
                folder = ExportFolder(path, corpora)
                yield folder
                folder.commit()
            finally:
                shutil.rmtree(path / STAGING, ignore_errors=True)
    except OSError as error:
        raise UserError(f"Cannot export to {path}: {error}. Choose a folder that is writable and has room.") from error


def read_manifest(folder: Path) -> Manifest:
    """Without a manifest that we could have written, no file counts as ours."""
    try:
        written = json.loads((folder / MANIFEST).read_bytes())
        inside = (name for name in written["files"] if not name.startswith("/") and ".." not in name)
        return Manifest(list(written["corpora"]), {name: list(written["files"][name]) for name in inside})
    except (FileNotFoundError, ValueError, LookupError, AttributeError, TypeError):
        return Manifest([], {})


def _mark(path: Path) -> str:
    """Size and both ends: enough to know a file again, also in a copy of the folder, without reading it all."""
    with descriptor(path) as fd:
        size = os.fstat(fd).st_size
        ends = os.pread(fd, MARK_BYTES, 0) + os.pread(fd, MARK_BYTES, max(0, size - MARK_BYTES))
    return f"{size}:{hashlib.sha256(ends).hexdigest()[:32]}"
