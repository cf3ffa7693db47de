"""The files of a source, from the listing alone, and how to open them. Sources are only ever read."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tok_assets.config import ReadSettings
from tok_assets.corpus import names
from tok_assets.corpus.problems import BadInput, Problem
from tok_assets.corpus.streams import HEAD_BYTES
from tok_assets.errors import UserError
from tok_assets.files import release_cache

_RELEASE_BYTES = 4 << 20


class File(NamedTuple):
    path: str  # Relative to the source's root.
    size: int
    stamp: str  # Changes whenever the content may have. It decides only whether the file is read again.


@dataclass
class Listing:
    root: str  # A folder or URL.
    files: list[File] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)

    def add(self, file: File, settings: ReadSettings) -> None:
        filtered = settings.include or settings.exclude
        if filtered and (
            why := names.filter_reason(file.path, settings, may_hold_files=names.may_be_archive(file.path))
        ):
            self.left_out.append(Problem(file.path, 0, why))
        else:
            self.files.append(file)


class SourceChanged(UserError):
    def __init__(self, location: str) -> None:
        super().__init__(location)

    def __str__(self) -> str:
        return f"{super().__str__()} changed while it was being read. Wait until it is fully written, then run again."


def is_remote(location: str) -> bool:
    return "://" in location


def split_glob(location: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern after it."""
    wildcard = re.search(r"[*?\[]", location)
    if wildcard is None or os.path.lexists(location):
        return location, ""
    folder = location[: wildcard.start()].rpartition("/")[0]
    return folder or "/", location[len(folder) + 1 :]


def list_source(location: str, settings: ReadSettings, build_folder: Path) -> Listing:
    """All files of a folder, file, glob or URL, in the order of their relative paths."""
    if is_remote(location):
        from tok_assets.corpus.remote import list_remote

        listing = list_remote(location, settings)
    else:
        listing = _list_local(location, settings, os.path.realpath(build_folder))
    listing.files.sort()
    listing.left_out.sort(key=lambda problem: problem.file)
    return listing


def _list_local(location: str, settings: ReadSettings, build_folder: str) -> Listing:
    root, glob = split_glob(location)
    if not os.path.lexists(root):
        raise UserError(f"{location} does not exist. Check the path, or mount its disk.")
    if Path(os.path.realpath(root)).is_relative_to(build_folder):
        raise UserError(f"{location} is inside the build folder. Move it, or set [paths] build to another folder.")
    listing = Listing(root if os.path.isdir(root) else os.path.dirname(root))
    # Without `**`, a glob says at each depth which folders are worth a visit.
    levels = [] if "**" in glob else glob.split("/")

    def visit(path: str, entry: os.DirEntry[str] | Path, above: tuple[str, ...]) -> None:
        try:
            status = entry.stat()
            if stat.S_ISDIR(status.st_mode):
                walk(path, os.path.realpath(entry), above)
            elif stat.S_ISREG(status.st_mode):
                listing.add(File(path, status.st_size, _stamp(status)), settings)
            else:
                listing.left_out.append(Problem(path, 0, "not a regular file", "Remove it, or `exclude` it."))
        except OSError as error:
            if os.path.lexists(entry):  # Otherwise it was removed just now.
                cause = "a link to nothing" if not os.path.exists(entry) else f"cannot be listed ({error.strerror})"
                why = names.filter_reason(path, settings, may_hold_files=os.path.isdir(entry))
                listing.left_out.append(
                    Problem(path, 0, why) if why else Problem(path, 0, cause, "Repair it, or `exclude` it.")
                )

    def walk(path: str, real: str, above: tuple[str, ...]) -> None:
        if real in above or Path(real).is_relative_to(build_folder):
            listing.left_out.append(
                Problem(path, 0, "a link to a folder above" if real in above else "the build folder")
            )
            return
        above, folder = (*above, real), path and f"{path}/"
        with os.scandir(real) as entries:
            for entry in entries:
                inner = folder + entry.name
                if glob and not _may_match(inner, glob, levels, is_folder=entry.is_dir()):
                    continue
                if reason := names.clutter_reason(entry.name):
                    listing.left_out.append(Problem(inner, 0, reason))
                else:
                    visit(inner, entry, above)

    visit("" if listing.root == root else os.path.basename(root), Path(root), ())
    if glob and not listing.files and not listing.left_out:
        raise UserError(f"No file matches {location}. Check the pattern, or mount its disk.")
    return listing


def _may_match(path: str, glob: str, levels: list[str], *, is_folder: bool) -> bool:
    if is_folder:
        return not levels or names.matches(path, "/".join(levels[: path.count("/") + 1]), anchored=True)
    return names.matches(path, glob, anchored=True)


def _stamp(status: os.stat_result) -> str:
    return hex(hash((status.st_mtime_ns, status.st_ctime_ns, status.st_ino)))  # Of numbers, the same in any process.


def read_small(root: str, file: File) -> bytes:
    """A local file's content, without the cost of a stream."""
    fd = _open(root, file)
    try:
        data = os.read(fd, file.size)
        while len(data) < file.size and (more := os.read(fd, file.size)):
            data += more
        return data
    finally:
        _close(fd, root, file)


@contextmanager
def open_file(root: str, file: File) -> Iterator[io.BufferedReader]:
    """A seekable stream."""
    if is_remote(root):
        from tok_assets.corpus.remote import open_remote

        with open_remote(f"{root}/{file.path}", file) as stream:
            yield stream
        return
    fd = _open(root, file)
    try:
        with _ReadOnce(fd, closefd=False) as raw:
            yield io.BufferedReader(raw, HEAD_BYTES)
    finally:
        _close(fd, root, file)


class _ReadOnce(io.FileIO):
    """Frees the pages behind it, for the corpus to take."""

    _n_unreleased = 0

    def readinto(self, buffer: Any) -> int:
        n_bytes = super().readinto(buffer)
        self._n_unreleased += n_bytes
        if self._n_unreleased >= _RELEASE_BYTES:
            release_cache(self.fileno(), max(self.tell() - self._n_unreleased, 0), self._n_unreleased)
            self._n_unreleased = 0
        return n_bytes


def _open(root: str, file: File) -> int:
    try:
        return os.open(f"{root}/{file.path}", os.O_RDONLY)
    except FileNotFoundError:
        raise SourceChanged(f"{root}/{file.path}") from None
    except OSError as error:
        cause = f"cannot be opened ({error.strerror})"
        raise BadInput(Problem(file.path, 0, cause, "Make it readable, or `exclude` it.")) from None


def _close(fd: int, root: str, file: File) -> None:
    """If the file is not as listed when the reading ends, that is the error."""
    status = os.fstat(fd)  # Removing or replacing the file changes its ctime too.
    os.close(fd)
    if status.st_size != file.size or _stamp(status) != file.stamp:
        raise SourceChanged(f"{root}/{file.path}") from None
