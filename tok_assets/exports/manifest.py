"""The manifest in an export's folder. It tells our files from the user's, and says what the export was made from."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from tok_assets.exports.report import Report
from tok_assets.runtime.files import descriptor

MANIFEST = ".tok-assets-export.json"
MARK_BYTES = 1 << 16


@dataclass(frozen=True)
class Manifest:
    corpora: list[str] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)  # Each file's name, and the marks by which it is ours.
    is_whole: bool = False
    fingerprint: str = ""  # Given by the caller, for an export that a refresh keeps current.
    report: Report = field(default_factory=Report)

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()


def read_manifest(folder: Path) -> Manifest:
    """The folder's manifest. Without one that we could have written, no file counts as ours."""
    try:
        manifest = msgspec.convert(json.loads((folder / MANIFEST).read_bytes()), Manifest)
    except (FileNotFoundError, NotADirectoryError, ValueError, msgspec.ValidationError):
        return Manifest()
    leads_outside = any(name.startswith("/") or ".." in name for name in manifest.files)
    return Manifest() if leads_outside else manifest


def stored_export(folder: Path) -> Manifest | None:
    """The manifest, if each of the export's files is there at its size. No file's content is read."""
    manifest = read_manifest(folder)
    try:
        sizes = {name: f"{(folder / name).stat().st_size}:" for name in manifest.files}
    except OSError:
        return None
    fits = all(any(known.startswith(size) for known in manifest.files[name]) for name, size in sizes.items())
    return manifest if manifest.is_whole and fits else None


def mark(path: Path) -> str:
    """A file's size and a hash of both its ends: enough to know it again, also in a copy of the folder."""
    with descriptor(path) as fd:
        size = os.fstat(fd).st_size
        ends = os.pread(fd, MARK_BYTES, 0) + os.pread(fd, MARK_BYTES, max(0, size - MARK_BYTES))
    return f"{size}:{hashlib.sha256(ends).hexdigest()[:32]}"
