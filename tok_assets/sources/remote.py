"""Sources behind a URL, through fsspec."""

import base64
import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

import fsspec

from tok_assets.errors import UserError
from tok_assets.sources import names
from tok_assets.sources.listing import File, Listing, SourceChanged, joined, split_glob, split_query, without_password
from tok_assets.sources.problems import Problem
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.streams import HEAD_BYTES

_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "blob_id")
_VERSION_KEYS = (*_CONTENT_KEYS, "LastModified", "Last-Modified", "last_modified", "updated", "mtime", "created")
_WEB = ("http://", "https://")
_REQUEST_BYTES = 4 << 20


def list_remote(location: str, settings: ReadSettings) -> Listing:
    if re.match(r"[^/]*//[^/:\[]*:(?!\d+(/|$))[^@]*[/?#*\[\s][^@]*@", location):
        raise UserError(f"The password in {without_password(location)} must be percent-encoded, as %2F for a slash.")
    url, query = split_query(location)
    root, glob = split_glob(url.rstrip("/"))
    if glob and query:
        raise UserError(f"{without_password(location)} has a wildcard and a query string. Name one file.")
    with _reaching(location):
        system, top = _connect(root)
        system.invalidate_cache()
        if not glob and system.isfile(top + query):
            found = {top: system.info(top + query)}
            # A folder on a web server would be read as its index page.
            if root.startswith(_WEB) and "/" in (url[-1], split_query(found[top]["url"])[0][-1]):
                shown = without_password(root)
                raise UserError(f"{shown} is a folder on a web server. Add a pattern, as in {shown}/**/*.txt.")
            root, top = root.rpartition("/")[0], top.rpartition("/")[0]
        else:
            found = _find(system, top + query, glob.count("/") if glob and "**" not in glob else math.inf)
    listing = Listing(root + query)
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
        with _reaching(location):  # A web server's index page gives names alone.
            info = info if info.get("size") is not None or _version(info) else system.info(name + query)
        if not _version(info):
            raise UserError(
                f"{listing.shown(path)} has no ETag or date, so an edit would go unseen. Download it first."
            )
        listing.files.append(File(path, info["size"] or 0, _version(info)))
    return listing


@contextmanager
def open_remote(address: str, file: File) -> Iterator[io.BufferedReader]:
    location = joined(address, file.path)
    url = joined(address, quote(file.path)) if address.startswith(_WEB) else location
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
    if not url.startswith(_WEB):
        return fsspec.core.url_to_fs(url)
    # A server that compresses may answer with the whole file, which fsspec takes for the range if it is short enough.
    headers = {"Accept-Encoding": "identity"}
    # The password goes in a header, so that no library can quote it with the URL, and full links match their folder.
    if login := re.match(r"(\w+://)([^/]*)@", url):
        user, _, password = login[2].partition(":")
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
        url = login[1] + url[login.end() :]
    return fsspec.filesystem("http", headers=headers), url


def _find(system: Any, top: str, depth: float) -> dict[str, dict[str, Any]]:
    """All entries under `top`. An object store lists a prefix itself; fsspec's walk would omit a failing folder."""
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
    """Turn a library's exception, which may quote a URL with its secrets, into a message without them."""
    location = without_password(location)
    try:
        yield
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"{location} needs another package ({error}). For s3://, install the `s3` extra.") from None
    except Exception as error:  # Each file system has exceptions of its own.
        raise UserError(
            f"{location} could not be read ({type(error).__name__}: {without_password(str(error))}). "
            "Check the URL, the credentials and the connection, then run again; finished parts are kept."
        ) from None
