"""Sources behind a URL, through fsspec."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import fsspec

from tok_assets.errors import UserError
from tok_assets.sources import names
from tok_assets.sources.listing import File, Listing, SourceChanged, split_glob
from tok_assets.sources.problems import Problem
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.streams import HEAD_BYTES

_VERSION_KEYS = ("ETag", "etag", "md5Hash", "blob_id", "LastModified", "Last-Modified", "updated", "mtime", "created")
_WEB = ("http://", "https://")
_REQUEST_BYTES = 4 << 20


def list_remote(location: str, settings: ReadSettings) -> Listing:
    root, glob = split_glob(location.rstrip("/"))
    with _reaching(location):
        system, top = _connect(root)
        system.invalidate_cache()
        if not glob and system.isfile(top):
            found = {top: system.info(top)}
            if root.startswith(_WEB) and "/" in (location[-1], found[top]["url"][-1]):  # It would be read as a page.
                raise UserError(f"{location} is a folder on a web server. Add a pattern, as in {root}/**/*.txt.")
            root, top = root.rpartition("/")[0], top.rpartition("/")[0]
        else:
            found = _find(system, top, glob.count("/") if glob and "**" not in glob else math.inf)
    listing = Listing(root)
    for name, info in found.items():
        path = name.removeprefix(top.rstrip("/") + "/")
        path = unquote(path) if root.startswith(_WEB) else path
        if info["type"] == "directory" or name.endswith("/") or (glob and not names.matches(path, glob, anchored=True)):
            continue
        if reason := next(filter(None, map(names.clutter_reason, path.split("/"))), None):
            listing.left_out.append(Problem(path, 0, reason))
            continue
        if info["type"] != "file":
            why = names.filter_reason(path, settings, may_hold_files=False)
            fault = Problem(path, 0, "not a regular file", "Replace it with one, or `exclude` it.")
            listing.left_out.append(Problem(path, 0, why) if why else fault)
            continue
        with _reaching(name):  # A web server's index page gives names alone.
            info = info if info.get("size") is not None else system.info(name)
        if info["size"] is None and not _version(info):
            raise UserError(f"{name} has no size, ETag or date, so a change would go unseen. Download it first.")
        listing.files.append(File(path, info["size"] or 0, _version(info)))
    if not listing.files and not listing.left_out:
        raise UserError(f"No file is at {location}. Check the URL and the credentials.")
    return listing


@contextmanager
def open_remote(location: str, file: File) -> Iterator[io.BufferedReader]:
    url = location.removesuffix(file.path) + quote(file.path) if location.startswith(_WEB) else location
    with _reaching(location):
        system, path = _connect(url)
        system.invalidate_cache(path)
        before = system.info(path)
        # A listing and a look-up may carry different keys, so only those of the listing are compared.
        if (before["size"] or 0) != file.size or not _has_version(before, str(file.stamp)):
            raise SourceChanged(location)
        remote = system.open(path, "rb", block_size=_REQUEST_BYTES)
    with remote:
        yield io.BufferedReader(_Guarded(remote, location, file.size), HEAD_BYTES)
    with _reaching(location):
        system.invalidate_cache(path)
        if _version(system.info(path)) != _version(before):
            raise SourceChanged(location)


class _Guarded(io.RawIOBase):
    """Turns a failed or short transfer into an error of its own, so that it is never skipped as a bad record."""

    def __init__(self, remote: Any, location: str, size: int) -> None:
        self._remote, self._location, self._size = remote, location, size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._remote.seek(offset, whence)
        return self._remote.tell()

    def readinto(self, buffer: Any) -> int:
        with _reaching(self._location):
            data = self._remote.read(len(buffer))
            if not data and self._remote.tell() < self._size:
                raise EOFError("the transfer ended early")
        buffer[: len(data)] = data
        return len(data)


def _connect(url: str) -> tuple[Any, str]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # For hf://.
    # A server that compresses may answer with the whole file, which fsspec takes for the range if it is short enough.
    options = {"headers": {"Accept-Encoding": "identity"}} if url.startswith(_WEB) else {}
    return fsspec.core.url_to_fs(url, **options)


def _find(system: Any, top: str, depth: float) -> dict[str, dict[str, Any]]:
    """Object stores list a prefix in their own way. The generic walk omits a failing subfolder, `on_error` or not."""
    method = getattr(type(system), "_find", type(system).find)
    if method.__module__ not in ("fsspec.spec", "fsspec.asyn"):
        return system.find(top, detail=True)
    found = {info["name"]: info for info in system.ls(top, detail=True)}
    for name in [name.rstrip("/") for name, info in found.items() if depth and info["type"] == "directory"]:
        if name != top and not name.endswith(("/.", "/..")):  # An index page may link to itself.
            found |= _find(system, name, depth - 1)
    return found


def _version(info: dict[str, Any]) -> str:
    return next((f"{key} {info[key]}" for key in _VERSION_KEYS if info.get(key)), "")


def _has_version(info: dict[str, Any], stamp: str) -> bool:
    key, _, value = stamp.partition(" ")
    return str(info.get(key, value)) == value


@contextmanager
def _reaching(location: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"{location} needs another package ({error}). For s3://, install the `s3` extra.") from None
    except Exception as error:  # Each file system has exceptions of its own.
        raise UserError(
            f"{location} could not be read ({type(error).__name__}: {error}). Check the URL, the credentials and "
            "the connection, then run again; finished parts are kept."
        ) from None
