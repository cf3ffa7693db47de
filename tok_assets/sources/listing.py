"""List the files of a source, without opening any."""

import os
import re
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from tok_assets.errors import UserError
from tok_assets.runtime.files import descriptor
from tok_assets.sources import names
from tok_assets.sources.problems import Problem
from tok_assets.sources.settings import ReadSettings

# A password may hold any character, but a port is no password. On the web, a user's name alone is often a token.
_PASSWORD = re.compile(r"://(?:([^/\s:\[]*:)(?!\d+(?:[/\s]|$))(?:\S*|.*?)|(?:(?<=http://)|(?<=https://))[^/\s]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)(\?(?:[\w.%-]+=|[\w-]{16})\S*)")  # Any other `?` is a wildcard.


class File(msgspec.Struct, frozen=True, gc=False):
    path: str  # It is relative to the source's address.
    size: int
    stamp: int | str  # It changes whenever the content may have, and decides only whether the file is read again.


@dataclass
class Listing:
    address: str  # The folder or URL that the paths start from. It may hold a password.
    files: list[File] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)

    def shown(self, path: str) -> str:
        """Where a file is, for a message."""
        return without_password(joined(self.address, path))

    def pass_over(self, paths: Collection[str], reason: str) -> None:
        if paths:
            self.files = [file for file in self.files if file.path not in paths]
            self.left_out += [Problem(path, 0, reason) for path in sorted(paths)]

    def apply_filters(self, settings: ReadSettings) -> None:
        files, self.files = self.files, []
        for file in files:
            if why := names.filter_reason(file.path, settings, may_hold_files=names.may_be_archive(file.path)):
                self.left_out.append(Problem(file.path, 0, why))
            else:
                self.files.append(file)


class FileColumns(NamedTuple):
    """Files as they are stored and fingerprinted."""

    paths: list[bytes]
    sizes: list[int]
    stamps: list[int | str]


class SourceChanged(UserError):
    def __init__(self, location: str) -> None:
        super().__init__(without_password(location))

    def __str__(self) -> str:
        return f"{super().__str__()} changed while it was being read. Wait until it is fully written, then run again."


def encoded_paths(files: Sequence[File]) -> list[bytes]:
    """The paths as bytes, since a file's name need not be valid UTF-8."""
    return os.fsencode("\0".join([file.path for file in files])).split(b"\0") if files else []


def columns_of(files: Sequence[File]) -> FileColumns:
    return FileColumns(encoded_paths(files), [file.size for file in files], [file.stamp for file in files])


def is_remote(location: str) -> bool:
    return "://" in location


def without_password(text: str) -> str:
    """`text` with `***` for the password and the query string of each URL in it. Either can be a secret."""
    return _QUERY.sub(r"\1?***", _PASSWORD.sub(r"://\1***@", text))


def split_query(location: str) -> tuple[str, str]:
    """A location without its query string, and that string with its `?`."""
    query = _QUERY.match(location.replace(" ", "+"))
    return (location[: query.start(2)], location[query.start(2) :]) if query else (location, "")


def joined(address: str, path: str) -> str:
    folder, query = split_query(address)
    return f"{folder}/{path}{query}"


def split_glob(location: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern after it."""
    wildcard = re.search(r"[*?\[]", split_query(location)[0])
    if wildcard is None or os.path.lexists(location):
        return location, ""
    folder = location[: wildcard.start()].rpartition("/")[0]
    return folder or "/", location[len(folder) + 1 :]


def list_source(location: str, settings: ReadSettings, build_folder: Path) -> Listing:
    """All files of a folder, file, glob or URL, in the order of their relative paths."""
    if is_remote(location):
        from tok_assets.sources.remote import list_remote

        listing = list_remote(location, settings)
    else:
        listing = _list_local(location, settings, os.path.realpath(build_folder))
    if settings.include or settings.exclude:
        listing.apply_filters(settings)
    listing.files.sort(key=attrgetter("path"))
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

    def add(path: str, name: str, folder_fd: int | None) -> None:
        try:
            status = os.stat(name, dir_fd=folder_fd)
        except OSError as error:
            return listing.left_out.extend(_unlisted(listing.address, path, error, settings))
        if stat.S_ISREG(status.st_mode):
            return listing.files.append(File(path, status.st_size, local_stamp(status)))
        return listing.left_out.append(Problem(path, 0, "not a regular file", "Remove it, or `exclude` it."))

    def walk(path: str, above: tuple[str, ...]) -> None:
        real = os.path.realpath(os.path.join(root, path))
        if real in above or Path(real).is_relative_to(build_folder):
            reason = "a link to a folder above" if real in above else "the build folder"
            return listing.left_out.append(Problem(path, 0, reason))
        folder, inner_folders = path and f"{path}/", []
        try:
            # Through the folder's descriptor, `stat` need not look up the whole path of each file.
            with descriptor(real) as fd, os.scandir(fd) as entries:
                for entry in sorted(entries, key=attrgetter("name")):  # Later passes then go through memory in order.
                    inner = folder + entry.name
                    is_folder = os.path.isdir(f"{real}/{entry.name}") if entry.is_symlink() else entry.is_dir()
                    if glob and not _may_match(inner, glob, levels, is_folder=is_folder):
                        continue
                    if clutter := names.clutter_reason(entry.name):
                        listing.left_out.append(Problem(inner, 0, clutter))
                    elif is_folder:
                        inner_folders.append(inner)
                    else:
                        add(inner, entry.name, fd)
        except OSError as error:
            listing.left_out += _unlisted(listing.address, path, error, settings)
        for inner in inner_folders:
            walk(inner, (*above, real))
        return None

    if listing.address == root:
        walk("", ())
    else:  # A file that `source` names by itself is read even if it looks like clutter.
        add(os.path.basename(root), root, None)
    return listing


def _unlisted(root: str, path: str, error: OSError, settings: ReadSettings) -> list[Problem]:
    """Why a path could not be listed. There is no problem if it was removed just now."""
    full = os.path.join(root, path)
    if isinstance(error, FileNotFoundError) and not os.path.lexists(full):
        return []
    if why := names.filter_reason(path, settings, may_hold_files=os.path.isdir(full)):
        return [Problem(path, 0, why)]
    is_dead_link = os.path.islink(full) and not os.path.exists(full)
    cause = "a link to nothing" if is_dead_link else f"cannot be listed ({error.strerror})"
    return [Problem(path, 0, cause, "Repair it, or `exclude` it.")]


def _may_match(path: str, glob: str, levels: list[str], *, is_folder: bool) -> bool:
    if is_folder:
        return not levels or names.matches(path, "/".join(levels[: path.count("/") + 1]), anchored=True)
    return names.matches(path, glob, anchored=True)


def local_stamp(status: os.stat_result) -> int:
    """The high 32 bits are the second of the last change, which a faithful copy on another machine shares."""
    exact = hash((status.st_mtime_ns, status.st_ctime_ns, status.st_ino))  # Numbers hash alike in every process.
    return (int(status.st_mtime) & 0xFFFFFFFF) << 32 | exact & 0xFFFFFFFF
