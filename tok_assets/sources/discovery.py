"""Find the corpora: each file or folder under [paths] corpora, and each [corpus.NAME] with a source."""

import dataclasses
import functools
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tok_assets.errors import UserError, suggestion
from tok_assets.runtime.fingerprints import fingerprint, non_default
from tok_assets.sources import division, names, roles
from tok_assets.sources.listing import (
    File,
    columns_of,
    is_remote,
    list_source,
    split_glob,
    split_query,
    without_password,
)
from tok_assets.sources.problems import Problem
from tok_assets.sources.selection import select_data
from tok_assets.sources.settings import NOT_READING, ReadSettings, Role, SourceSettings, read_settings_of

READ_VERSION = 3  # Raise it when the same files and settings would give other documents or segments.


@dataclass(frozen=True)
class Source:
    """What one corpus is made from, as listed just now."""

    name: str
    settings: ReadSettings
    address: str = field(default="", repr=False)  # Files are opened from here. It may hold a password; show `root`.
    files: list[File] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)
    is_dataset: bool = False  # The source has held-out files, so a README inside an archive is no document.
    role: Role = "train"
    is_role_told: bool = False  # The settings give the role, so no name inside an archive can speak against it.
    family: str = ""  # A held-out corpus shares this with the training corpus that it belongs to.
    location: str = ""  # The path, glob or URL that it was listed from, without any password.
    error: str | None = None  # It is kept here and not raised, so that one bad source does not hide the others.

    @property
    def root(self) -> str:
        """The folder or URL that the files' paths start from, for messages."""
        return without_password(split_query(self.address)[0])

    @functools.cached_property
    def n_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @functools.cached_property
    def rules(self) -> str:
        """A fingerprint of the corpus's settings."""
        code = [self.filter_code] if self.settings.filter else []
        return fingerprint(READ_VERSION, _in_order(non_default(self.settings)), *code)

    @functools.cached_property
    def filter_code(self) -> bytes | None:
        """The content of the file that `filter` names, if it can be read."""
        try:
            return Path((self.settings.filter or "").rpartition(":")[0]).read_bytes()
        except OSError:
            return None

    @functools.cached_property
    def groups(self) -> dict[str, list[File]]:
        """The files in groups, each under a fingerprint that changes when the group must be read again."""
        # Files at different URLs can have the same date and size, so a remote source's URL counts too.
        place = split_glob(self.location)[0] if is_remote(self.location) else ""
        rules = fingerprint(READ_VERSION, _in_order(non_default(self.settings, but=NOT_READING)), place)
        groups = {}
        for files in division.groups(self.files):
            skips_side_members = self.is_dataset and any(names.may_be_archive(file.path) for file in files)
            groups[fingerprint(rules, skips_side_members, columns_of(files))] = files
        return groups

    @functools.cached_property
    def signature(self) -> str:
        """A fingerprint that changes whenever the stored corpus would."""
        left_out = ascii(self.left_out)
        return fingerprint(
            self.rules, [*self.groups], left_out, self.role, self.is_role_told, self.family, ascii(self.error)
        )


class _Listed(NamedTuple):
    """A source before its files are divided by role."""

    whole: Source
    sides: list[File]  # Side files among text. They are documents unless the source has held-out files.
    stated: dict[str, Role]  # The roles that a dataset card gives to paths.


def discover(settings: SourceSettings) -> dict[str, Source]:
    """Every corpus by name, in sorted order. No file is opened but a dataset's card."""
    listed = {name: _listed(name, location, settings) for name, location in _locate(settings).items()}
    return dict(sorted(_with_roles(listed, settings, settings.corpus).items()))


def list_corpus(name: str, location: str, settings: SourceSettings) -> list[Source]:
    """The corpora that `location` would give if it were the only source."""
    return list(_with_roles({name: _listed(name, location, settings)}, settings, ()).values())


def corpus_name(file_name: str, *, is_folder: bool) -> str:
    return file_name if is_folder else roles.without_extensions(file_name)


def name_at(location: str) -> str:
    """The name of a corpus that has only a location. It never holds a URL's password or query string."""
    root, glob = split_glob(without_password(split_query(location)[0]).replace("***@", "@").rstrip("/"))
    last = os.path.basename(root)
    last = last.rpartition("@")[2] if is_remote(root) and root.count("/") == 2 else last
    return corpus_name(last, is_folder=bool(glob) or os.path.isdir(root)).lstrip(".")


def no_documents(name: str, why: str) -> str:
    return (
        f"The corpus `{name}` has no documents: {why.rstrip('.')}. Check the path and that its disk is mounted, "
        f"or remove the source and run `tok-assets clean {shlex.quote(name)}`."
    )


def corpora_folder_entries(settings: SourceSettings) -> tuple[list[Path], list[Problem]]:
    """What stands directly in [paths] corpora: the corpora, and the rest, each with its reason."""
    folder, build_folder = settings.corpora_folder, settings.build_folder.resolve()
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    reasons = {entry: _why_no_corpus(entry) for entry in entries if entry.resolve() != build_folder}
    passed_over = [Problem(entry.name, 0, reason) for entry, reason in reasons.items() if reason]
    return [entry for entry, reason in reasons.items() if not reason], passed_over


def may_be_unmounted(location: str) -> bool:
    """Whether the folder that held this source is missing, or has only what an empty mount point may have."""
    folder = Path(split_glob(location)[0]).parent
    return not is_remote(location) and all(map(_why_no_corpus, folder.iterdir() if folder.is_dir() else []))


def _why_no_corpus(entry: Path) -> str | None:
    is_side = (names.is_side_file(entry.name) or names.is_script(entry.name)) and entry.is_file()
    return names.clutter_reason(entry.name) or ("side file" if is_side else None)


def _in_order(settings: dict[str, object]) -> dict[str, object]:
    """A fingerprint sorts a table's keys, but the order of `encoding`'s globs matters."""
    return {key: list(value.items()) if isinstance(value, dict) else value for key, value in settings.items()}


def _locate(settings: SourceSettings) -> dict[str, str]:
    located: dict[str, str] = {}
    for entry in corpora_folder_entries(settings)[0]:
        name = corpus_name(entry.name, is_folder=entry.is_dir())
        if name in located:
            raise UserError(
                f"{located[name]} and {entry} would both be the corpus `{name}`. If one is the other's unpacked "
                "copy, remove it; otherwise rename one, or move both into a folder."
            )
        located[_checked(name)] = str(entry)
    for name, corpus in settings.corpus.items():
        if corpus.source is None:
            continue
        location = corpus.source
        if name in located and not Path(location).is_relative_to(located[name]):
            other = without_password(location)
            raise UserError(f"The corpus `{name}` is both {located[name]} and {other}. Rename one of them.")
        located[_checked(name)] = location
    return located


def _checked(name: str) -> str:
    """A name becomes a file name and a partition key, where `...` means a range."""
    if not name or name[0] == "." or name[-1] == "." or "..." in name or "/" in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name a corpus. Rename it: no slash, control code, `...` or dot at an end.")
    if len(name.encode()) > 200:
        raise UserError(f"{name!r} is too long to name a corpus. Rename it to at most 200 bytes.")
    return name


def _listed(name: str, location: str, settings: SourceSettings) -> _Listed:
    read, shown = read_settings_of(settings.corpus.get(name) or settings.read), without_password(location)
    try:
        listing = list_source(location, read, settings.build_folder)
        if not listing.files:
            passed = f" but what is passed over, such as {listing.left_out[0]}" if listing.left_out else ""
            raise UserError(no_documents(name, f"no file is at {shown}{passed}"))
        sides, stated = select_data(listing, read)
    except UserError as error:
        return _Listed(Source(name, read, location=shown, error=str(error)), [], {})
    return _Listed(Source(name, read, listing.address, listing.files, listing.left_out, location=shown), sides, stated)


def _with_roles(listed: dict[str, _Listed], settings: SourceSettings, tables: Iterable[str]) -> dict[str, Source]:
    """The corpora that the sources give, and one with an error for each of the `tables` that has no source."""
    for by_ending in (True, False):
        sources: dict[str, Source] = {}
        for name in listed:
            for source in _divided(name, listed, settings, by_ending=by_ending):
                if source.name != name and source.name in listed:
                    raise UserError(
                        f"`{source.name}` is a corpus, and so are the held-out files of `{name}`. Rename one."
                    )
                sources[source.name] = source
        for name in sorted({*tables} - sources.keys() - listed.keys()):
            error = (
                f"[corpus.{name}] has no `source`, and {settings.corpora_folder} has no `{name}`. "
                f"Add the one or the other, or remove the table. {suggestion(name, sources)}"
            )
            role = settings.corpus[name].role or roles.role_of_corpus(name, listed, by_ending=by_ending)
            sources[_checked(name)] = Source(name, settings.read, role=role, error=error)
        if any(source.role == "train" for source in sources.values()):
            break
    training: dict[str, str] = {}
    for name, source in sorted(sources.items(), key=lambda item: item[1].role != "train"):
        if not source.family and (source.settings.held_out or source.role != "train"):
            sources[name] = dataclasses.replace(source, family=roles.family_of(name, source.role, listed, training))
        if source.role == "train":
            training[name] = sources[name].family
    return sources


def _divided(name: str, listed: dict[str, _Listed], settings: SourceSettings, *, by_ending: bool) -> list[Source]:
    """The corpus of this name, and `name.validation` and `name.test` if some of its files are held out."""
    whole, sides, stated = listed[name]
    if name in settings.corpus and (told := settings.corpus[name].role):
        return [dataclasses.replace(whole, role=told, is_role_told=True)]
    if not whole.settings.held_out:
        return [dataclasses.replace(whole, is_role_told=True)]
    whole = dataclasses.replace(whole, role=roles.role_of_corpus(name, listed, by_ending=by_ending))
    side_paths = {file.path for file in sides}
    data = [file for file in whole.files if file.path not in side_paths] if sides else whole.files
    try:
        by_ending = by_ending and whole.role == "train"  # A held-out corpus needs no dividing to stay out.
        divided = roles.divide(data, stated, whole.settings, whole.location, by_ending=by_ending)
    except UserError as error:
        return [dataclasses.replace(whole, files=[], left_out=[], error=str(error))]
    if divided.keys() <= {"train"}:
        return [whole]
    left_out = whole.left_out + [Problem(file.path, 0, "side file") for file in sides]
    corpora = []
    for role in sorted(divided, key=("train", "validation", "test").index):
        source = dataclasses.replace(whole, files=divided[role], left_out=left_out, is_dataset=True, family=name)
        if role != "train":
            table = settings.corpus.get(f"{name}.{role}")
            read = read_settings_of(table) if table else whole.settings
            told = table.role if table else None
            source = dataclasses.replace(
                source, name=f"{name}.{role}", settings=read, role=told or role, is_role_told=bool(told)
            )
        corpora.append(source)
        left_out = []  # The first corpus reports it for all.
    return corpora
