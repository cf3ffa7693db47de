"""Sources behind a URL, through fsspec."""

import base64
import functools
import io
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

import fsspec

from tok_assets.errors import UserError
from tok_assets.sources import hub, names
from tok_assets.sources.listing import File, Listing, SourceChanged, joined, split_glob, split_query, without_password
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.streams import HEAD_BYTES

_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "blob_id")
_VERSION_KEYS = (*_CONTENT_KEYS, "LastModified", "Last-Modified", "last_modified", "updated", "mtime", "created")
_WEB = ("http://", "https://")
_S3 = ("s3://", "s3a://")
_WHOLE_BYTES = 4 << 20  # A smaller file takes one request, which any server can answer.
_FIRST_REQUEST_BYTES, _MOST_REQUEST_BYTES = 1 << 18, 16 << 20


def list_remote(location: str, settings: ReadSettings) -> Listing:
    if re.match(r"[^/]*//[^/:\[]*:(?!\d+(/|$))[^@]*[/?#*\[\s][^@]*@", location):
        raise UserError(f"The password in {without_password(location)} must be percent-encoded, as %2F for a slash.")
    url, query = split_query(location)
    root, glob = split_glob(url.rstrip("/"))
    if glob and query:
        raise UserError(f"{without_password(location)} has a wildcard and a query string. Name one file.")
    with _reaching(location):
        if hub.is_dataset(root):
            root, found = hub.find(root, recursive=not glob or "/" in glob or "**" in glob)
        else:
            root, found = _find_at(root, glob, query, is_folder=url.endswith("/"))
    listing = Listing(root + query)
    for path, info in found.items():
        if glob and not names.matches(path, glob, anchored=True):
            continue
        if reason := next(filter(None, map(names.clutter_reason, path.split("/"))), None):
            listing.left_out.append(Problem(path, 0, reason))
            continue
        if info["type"] != "file":
            why = names.filter_reason(path, settings, may_hold_files=False)
            fault = Problem(path, 0, "not a regular file", "Replace it with one, or `exclude` it.")
            listing.left_out.append(Problem(path, 0, why) if why else fault)
            continue
        if root.startswith(_WEB) and "url" not in info:  # An index page gives names alone.
            with _reaching(location):
                info = _look_up(_url_of(listing.address, path))
        if not _version(info):
            raise UserError(
                f"{listing.shown(path)} has no ETag or date, so an edit would go unseen. Download it first."
            )
        listing.files.append(File(path, info["size"] or 0, _version(info)))
    return listing


@contextmanager
def open_remote(address: str, file: File, stop: int | None) -> Iterator[io.BufferedReader]:
    """Nothing is fetched ahead beyond the byte `stop`."""
    location, url = joined(address, file.path), _url_of(address, file.path)
    if hub.is_dataset(address):
        ranges = _Ranges(functools.partial(hub.fetch, url), location, file.size, stop)
        yield io.BufferedReader(ranges if file.size else io.BytesIO(), HEAD_BYTES)
        return

    def fetch(start: int, stop: int) -> bytes:
        remote.seek(start)
        return remote.read(stop - start)

    def require_unchanged() -> None:
        with _reaching(location):
            now = _look_up(url)
        # A listing and a look-up may carry different keys, so only the listing's key is compared.
        key, _, version = str(file.stamp).partition(" ")
        if (now["size"] or 0) != file.size or str(now.get(key, version)) != version:
            raise SourceChanged(location)

    with ExitStack() as stack:
        with _reaching(location):
            system, path = _connect(url)
            remote = stack.enter_context(system.open(path, "rb", cache_type="none"))
        try:
            yield io.BufferedReader(_Ranges(fetch, location, file.size, stop), HEAD_BYTES)
        except BadInput:
            require_unchanged()  # A file that was replaced half-way looks like a broken one.
            raise
    require_unchanged()


class _Ranges(io.RawIOBase):
    """A remote file as a stream. Requests grow while it is read in order, and start small again after a jump.

    A failed or short transfer is an error of its own, so that it is never skipped as a bad record.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], location: str, size: int, stop: int | None) -> None:
        self._fetch, self._location, self._size = fetch, location, size  # The size is 0 if the server gives none.
        self._stop = stop or size or sys.maxsize
        self._position, self._block_start, self._block = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size > 0:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._fetch_block(len(buffer))
        data = memoryview(self._block)[self._position - self._block_start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch_block(self, n_wanted: int) -> None:
        start, is_next = self._position, self._position == self._block_start + len(self._block)
        ahead = min(max(8 * len(self._block) * is_next, _FIRST_REQUEST_BYTES), _MOST_REQUEST_BYTES)
        stop = min(max(min(start + ahead, self._stop), start + n_wanted), self._size or sys.maxsize)
        if 0 < self._size <= _WHOLE_BYTES:
            start, stop = 0, self._size
        with _reaching(self._location):
            self._block_start, self._block = start, self._fetch(start, stop)
            if self._size and len(self._block) != stop - start:
                raise EOFError("the transfer ended early")


def _find_at(root: str, glob: str, query: str, *, is_folder: bool) -> tuple[str, dict[str, dict[str, Any]]]:
    """The URL of a folder, or of a file's folder, and what is in it by relative path."""
    _s3_is_anonymous.cache_clear()
    system, top = _connect(root)
    system.invalidate_cache()
    if not glob and (info := system.info(top + query))["type"] == "file":
        # A folder on a web server would be read as its index page.
        if root.startswith(_WEB) and (is_folder or split_query(info["url"])[0].endswith("/")):
            shown = without_password(root)
            raise UserError(f"{shown} is a folder on a web server. Add a pattern, as in {shown}/**/*.txt.")
        found, root, top = {top: info}, root.rpartition("/")[0], top.rpartition("/")[0]
    else:
        found = _find(system, top, glob.count("/") if glob and "**" not in glob else math.inf)
    files = {name: info for name, info in found.items() if info["type"] != "directory" and not name.endswith("/")}
    as_written = unquote if root.startswith(_WEB) else str
    return root, {as_written(name.removeprefix(top.rstrip("/") + "/")): info for name, info in files.items()}


def _url_of(address: str, path: str) -> str:
    return joined(address, quote(path) if address.startswith(_WEB) else path)


def _look_up(url: str) -> dict[str, Any]:
    system, path = _connect(url)
    system.invalidate_cache(path)
    return system.info(path)


def _connect(url: str) -> tuple[Any, str]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # fsspec imports the hub's library for hf:// URLs.
    if not url.startswith(_WEB):
        return fsspec.core.url_to_fs(url, **({"anon": True} if url.startswith(_S3) and _s3_is_anonymous() else {}))
    # A server that compresses may answer with the whole file, which fsspec takes for the range if it is short enough.
    headers = {"Accept-Encoding": "identity"}
    # The password goes in a header, so that no library can quote it with the URL, and full links match their folder.
    if login := re.match(r"(\w+://)([^/]*)@", url):
        user, _, password = login[2].partition(":")
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
        url = login[1] + url[login.end() :]
    return fsspec.filesystem("http", headers=headers), url


@functools.cache
def _s3_is_anonymous() -> bool:
    """Without credentials, requests go unsigned, which a public bucket accepts."""
    from botocore.session import Session

    is_set = {"anon", "key", "username", "profile", "client_kwargs"} & fsspec.config.conf.get("s3", {}).keys()
    return not is_set and Session().get_credentials() is None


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
