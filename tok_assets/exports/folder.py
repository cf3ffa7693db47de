"""An export's folder, as a format's writer sees it: a place to create files.

`NewExport` stages the files and then switches to them. `StoredExport` compares them with the files that are there.
"""

import fcntl
import filecmp
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tok_assets.errors import Damaged, UserError
from tok_assets.exports.manifest import MANIFEST, Manifest, mark, read_manifest
from tok_assets.exports.report import Report
from tok_assets.exports.switch import Switch
from tok_assets.runtime.files import descriptor, read_at, sync, write_at, write_bytes
from tok_assets.runtime.page_cache import release_cache

FLUSH_BYTES = 8 << 20
KEPT_FLUSHES = 4


class OutputFile(io.RawIOBase):
    """A file being written. Its pages go to the disk as they fill, so the final sync has little left to do."""

    def __init__(self, name: str, fd: int) -> None:
        self.name, self.fd = name, fd
        self.size = self._flushed = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        n_bytes = memoryview(data).nbytes
        self.put(data, self.size)
        self.size += n_bytes
        if self.size - self._flushed >= FLUSH_BYTES:
            # Going back over earlier ranges frees the pages that have been written out since.
            start = max(0, self._flushed - KEPT_FLUSHES * FLUSH_BYTES)
            release_cache(self.fd, start, self.size - start)
            self._flushed = self.size
        return n_bytes

    def skip(self, n_bytes: int) -> None:
        """Leave room for a header, which `put` fills in once its numbers are known."""
        self.size += n_bytes

    def put(self, data: Any, offset: int) -> None:
        write_at(self.fd, data, offset)


class _Mismatch(Exception):
    pass


class _Comparison(OutputFile):
    def put(self, data: Any, offset: int) -> None:
        expected = memoryview(data).tobytes()
        if read_at(self.fd, offset, len(expected)) != expected:
            raise _Mismatch(f"{self.name} is not what the arrays give, at or after byte {offset:,}")


class NewExport:
    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path, self._fingerprint, self._switch = path, fingerprint, Switch(path)
        self._old = read_manifest(path)
        self._names: list[str] = []
        self._offered: list[str] = []

    @contextmanager
    def create(self, name: str) -> Iterator[OutputFile]:
        self._require_ours(name)
        self._names.append(name)
        with descriptor(self._switch.staged(name), os.O_RDWR | os.O_CREAT | os.O_EXCL) as fd:
            yield OutputFile(name, fd)
            os.fsync(fd)

    def offer(self, name: str, content: bytes) -> bool:
        """Write a file that the user may have a version of, which then stays. Say whether the folder has `content`."""
        if self._is_users(name):
            self._old.files.pop(name, None)
            return (self.path / name).is_file() and (self.path / name).read_bytes() == content
        self._offered.append(name)
        with self.create(name) as output:
            output.write(content)
        return True

    def commit(self, corpora: list[str], report: Report, caches: Sequence[str]) -> None:
        """`caches` are globs, in which `{stem}` stands for a file's name without its extension."""
        staged, old = self._switch.staged, self._old
        new = Manifest(corpora, {name: [mark(staged(name))] for name in self._names}, True, self._fingerprint, report)
        names = sorted({*old.files, *new.files})
        for name in names:
            self._require_ours(name)
        # Beside a damaged export, or one of release 0.1.0, a cache may be out of date already.
        changed = [name for name in names if not (old.is_whole and _are_equal(self.path / name, staged(name)))]
        if not changed:
            write_bytes(self.path / MANIFEST, new.to_json())
            return

        def remove_caches() -> None:
            stems = {Path(name).stem for name in changed if name not in self._offered}
            for cache in {cache.format(stem=stem) for cache in caches for stem in stems}:
                _remove_matches(self.path, cache)

        staged(MANIFEST).write_bytes(new.to_json())
        sync(staged(MANIFEST))
        either = Manifest(old.corpora, {name: old.files.get(name, []) + new.files.get(name, []) for name in names})
        present = [name for name in (*old.files, MANIFEST) if (self.path / name).exists()]
        self._switch.replace(present, remove_caches, either.to_json())

    def _require_ours(self, name: str) -> None:
        if self._is_users(name):
            raise UserError(
                f"{self.path / name} is in the way, and is not a file as an earlier export left it. "
                "Move it away, or export to another folder."
            )

    def _is_users(self, name: str) -> bool:
        """In a folder that a refresh keeps current, a listed file that has changed is damaged, and is replaced."""
        path, marks = self.path / name, self._old.files.get(name)
        return os.path.lexists(path) and not (marks and path.is_file() and (self._fingerprint or mark(path) in marks))


class StoredExport:
    def __init__(self, path: Path) -> None:
        self.path, self.unseen = path, set(read_manifest(path).files)

    @contextmanager
    def create(self, name: str) -> Iterator[OutputFile]:
        if name not in self.unseen or not (self.path / name).is_file():
            raise _Mismatch(f"{name} is missing")
        self.unseen.remove(name)
        with descriptor(self.path / name) as fd:
            yield (comparison := _Comparison(name, fd))
            if os.fstat(fd).st_size != comparison.size:
                raise _Mismatch(f"{name} is longer than it should be")

    def offer(self, name: str, content: bytes) -> bool:
        if name in self.unseen:
            with self.create(name) as output:
                output.write(content)
        return True


@contextmanager
def writing(path: Path, fingerprint: str) -> Iterator[NewExport]:
    """Unless the block commits its files, the folder stays as it is."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with _locked(path):
            try:
                Switch(path).begin()
                yield NewExport(path, fingerprint)
            finally:
                Switch(path).settle()
    except OSError as error:
        raise UserError(f"Cannot export to {path}: {error}. Choose a folder that is writable and has room.") from error


@contextmanager
def comparing(path: Path) -> Iterator[StoredExport]:
    """The block must create the very files that are there. If it does not, the export no longer counts as whole."""
    if not (path / MANIFEST).exists():
        raise Damaged(f"There is no export in {path}. Run `tok-assets refresh`.", path)
    with _locked(path):
        try:
            yield (stored := StoredExport(path))
            if stored.unseen:
                raise _Mismatch(f"{min(stored.unseen)} does not belong to this export")
        except _Mismatch as fault:
            with suppress(OSError):
                write_bytes(path / MANIFEST, replace(read_manifest(path), is_whole=False).to_json())
            raise Damaged(f"{path}: {fault}. Run `tok-assets refresh` to export it anew.", path) from None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with descriptor(path) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another export is at work in {path}. Wait for it, or use another folder.") from None
        except OSError:
            pass  # NFS cannot lock a folder.
        yield


def _are_equal(first: Path, second: Path) -> bool:
    filecmp.clear_cache()  # It remembers files by size and time, which two versions can share.
    return first.exists() and second.exists() and filecmp.cmp(first, second, shallow=False)


def _remove_matches(folder: Path, glob: str) -> None:
    for path in list(folder.glob(glob)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
        with suppress(OSError):  # The folders that held only the cache go with it.
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
