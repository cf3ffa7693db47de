"""What a file's name says: its format and compression, and whether it is text to train on at all."""

import functools
import re
from collections.abc import Iterable

from tok_assets.sources.formats import FORMATS
from tok_assets.sources.settings import ReadSettings

CODECS = {"gz": "gz", "gzip": "gz", "bz2": "bz2", "xz": "xz", "zst": "zst", "zstd": "zst"}
RECORD_FORMATS = {ending: name for name, row in FORMATS.items() for ending in row.extensions}
_COMPRESSED_TARS = {"tgz": "gz", "tbz2": "bz2", "txz": "xz", "tzst": "zst"}
_WRAPPERS = {"tar", "zip", *CODECS, *_COMPRESSED_TARS}

_BACKUPS = ("~", ".bak", ".orig", ".swp", ".swo")
_DOWNLOADS = (".part", ".partial", ".crdownload", ".download", ".incomplete", ".tmp", ".aria2")
_SIDE_FILE = re.compile(
    rf"(readme|licen[cs]e|copying)(?!\.({'|'.join(sorted({*RECORD_FORMATS, *_WRAPPERS}))})$)"  # license.jsonl is data.
    r"([._-]\w{1,12})?(\.(md|txt|rst))?|dataset_(infos?|dict)\.json|state\.json"
    r"|cache-.*\.arrow|metadata\.csv|_success|_(common_)?metadata|croissant\.json(ld)?",
    re.IGNORECASE,
)
_SCRIPT = re.compile(
    r".*\.(py|ipynb|sh|bat|ps1|ya?ml|toml|cff|bib|log|lock)|makefile|requirements\.txt|(changelog|citation)(\.md|\.txt)?",
    re.IGNORECASE,
)
MOST_SCRIPTS = 10  # A source with more is taken for source code, whose scripts are its documents.
_CHECKSUMS = (".md5", ".sha1", ".sha256", ".sha512", ".md5sum", ".sha256sum")
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "lost+found"}
_CHECKSUM_LISTS = {
    f"{kind}sum{ending}" for kind in ("md5", "sha1", "sha256", "sha512", "check") for ending in ("s", "s.txt", ".txt")
}


def extension(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return ending.lower() if dot and "/" not in ending else ""


def is_text_extension(ending: str) -> bool:
    return ending not in _WRAPPERS and ending not in RECORD_FORMATS


def unwrap(path: str) -> tuple[str, str | None]:
    """The name of what a file holds, and its codec: `a.tgz` gives `a.tar` and `gz`."""
    ending = extension(path)
    if ending in _COMPRESSED_TARS:
        return path[: -len(ending)] + "tar", _COMPRESSED_TARS[ending]
    return (path[: -len(ending) - 1], CODECS[ending]) if ending in CODECS else (path, None)


def unpacked_name(path: str) -> str:
    """The file or folder that unpacking would make."""
    while (ending := extension(path)) in _WRAPPERS:
        path = path[: -len(ending) - 1]
    return path


def are_all_text(paths: Iterable[str]) -> bool:
    """A quick check over many paths: whether by its extension none is a record file, an archive or compressed."""
    return all(map(is_text_extension, map(str.lower, {path.rpartition(".")[2] for path in paths})))


def may_be_archive(path: str) -> bool:
    """A compressed file with no other extension may be an archive too: OpenWebText's `*_data.xz` are tars."""
    inner, codec = unwrap(path)
    return extension(inner) in (("tar", "zip", "") if codec else ("tar", "zip"))


def format_of(name: str, settings: ReadSettings) -> str:
    """`name` is that of the uncompressed file."""
    return settings.format or RECORD_FORMATS.get(extension(name), "text")


def is_records(path: str, settings: ReadSettings) -> bool:
    """Whether a file is likely a dataset's data, beside which a README is no document."""
    if settings.format:
        return settings.format != "text"
    return extension(unwrap(path)[0]) in RECORD_FORMATS or may_be_archive(path)


def is_side_file(path: str) -> bool:
    return _SIDE_FILE.fullmatch(path.rpartition("/")[2]) is not None


def is_script(path: str) -> bool:
    """Whether a file that lies beside records is likely one of the tools or notes that made them."""
    return _SCRIPT.fullmatch(path.rpartition("/")[2]) is not None


def clutter_reason(name: str) -> str | None:
    """Why a file or folder of this name is passed over, if it is."""
    lower = name.lower()
    if lower.startswith("."):
        return "hidden"
    if lower in _SYSTEM_FILES:
        return "system file"
    if lower in _CHECKSUM_LISTS or lower.endswith(_CHECKSUMS):
        return "checksums"
    if lower.endswith(_BACKUPS) or lower.startswith("~$") or (lower.startswith("#") and lower.endswith("#")):
        return "editor backup"
    return "partial download" if lower.endswith(_DOWNLOADS) else None


def filter_reason(path: str, settings: ReadSettings, *, may_hold_files: bool) -> str | None:
    """Why `include` or `exclude` leaves this path out, if one does."""
    if settings.exclude and matches(path, settings.exclude):
        return "matches `exclude`"
    if settings.include and not may_hold_files and not matches(path, settings.include):
        return "does not match `include`"
    return None


def encoding_of(path: str, settings: ReadSettings) -> str:
    """The encoding that the settings give to a file. The last glob that matches decides."""
    if isinstance(settings.encoding, str):
        return settings.encoding
    return next((name for glob, name in reversed(settings.encoding.items()) if matches(path, glob)), "utf-8")


def matches(path: str, globs: str | tuple[str, ...], *, anchored: bool = False) -> bool:
    """Match as .gitignore does: a glob without a slash matches at any depth, and a folder covers its files.

    The last glob that matches decides, and one that starts with `!` decides against.
    """
    globs = (globs,) if isinstance(globs, str) else globs
    if anchored:  # These come from a `source` or a dataset card, where `!` is a plain character.
        return any(_compile(glob, anchored).match(path) for glob in globs)
    for glob in reversed(globs):
        if _compile(glob.removeprefix("!"), anchored).match(path):
            return not glob.startswith("!")
    return False


@functools.cache
def _compile(written: str, anchored: bool) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    glob = re.sub(r"(^|/)\*\*(?=[^/*])", r"\1**/*", written.removeprefix("./").strip("/"))  # `**.txt` is `**/*.txt`.
    glob = re.sub(r"(?<=[^/*])\*{2,}|\*{3,}", "*", glob)
    glob = glob if anchored or "/" in written.rstrip("/") else f"**/{glob}"
    return re.compile(f"{glob_translate(glob)}|{glob_translate(f'{glob}/**')}", re.IGNORECASE)
