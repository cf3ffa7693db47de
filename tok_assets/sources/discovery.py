"""Find the corpora: each file or folder under [paths] corpora, and each [corpus.NAME] with a source."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path

from tok_assets.errors import UserError, suggestion
from tok_assets.runtime.fingerprints import all_keys, fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.sources import names, roles, tasks
from tok_assets.sources.listing import File, Listing, columns_of, list_source, without_password
from tok_assets.sources.problems import Problem
from tok_assets.sources.settings import NOT_READING, CorpusSettings, ReadSettings, SourceSettings, read_settings_of

READ_VERSION = 2  # Raise it when the same files and settings would give other documents or segments.


@dataclass(frozen=True)
class Source:
    """What one corpus is made from, as listed just now."""

    name: str
    settings: ReadSettings
    root: str = ""
    files: list[File] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)
    is_dataset: bool = False
    role: roles.Role = "train"
    family: str = ""
    location: str = ""  # The path, glob or URL that it was listed from, without any password.
    error: str | None = None  # Kept here, so that one bad source does not hide the others.

    @functools.cached_property
    def n_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @functools.cached_property
    def rules(self) -> str:
        """A fingerprint of how the files are read."""
        return fingerprint(READ_VERSION, all_keys(self.settings, but=NOT_READING), self.is_dataset)

    @functools.cached_property
    def groups(self) -> dict[str, list[File]]:
        """The files as tasks take them, by a fingerprint that stands for as long as a group need not be read again."""
        return {fingerprint(self.rules, columns_of(files)): files for files in tasks.groups(self.files)}

    @functools.cached_property
    def signature(self) -> str:
        """Stands for as long as there is nothing new to read."""
        left_out = ascii(self.left_out)
        return fingerprint(self.rules, [*self.groups], left_out, self.role, self.family, ascii(self.error))


def discover(settings: SourceSettings, pool: Pool | None = None) -> dict[str, Source]:
    """Every corpus by name, in sorted order. No file is opened."""
    located = _locate(settings)
    sources: dict[str, Source] = {}
    for name, location in located.items():
        for source in list_corpus(name, location, settings, pool):
            if source.name != name and source.name in located:
                raise UserError(
                    f"`{source.name}` is a corpus, and also a held-out part of `{name}`. Rename one of them."
                )
            if source.role == "train" and source.settings.held_out and not source.family:
                split, family = roles.role_by_name(name, located)
                source = dataclasses.replace(source, role=split, family=family)
            sources[source.name] = dataclasses.replace(source, location=without_password(location))
    for name in settings.corpus.keys() - sources.keys():
        error = (
            f"[corpus.{name}] has no `source`, and {settings.corpora_folder} has no `{name}`. "
            f"Add the one or the other, or remove the table. {suggestion(name, sources)}"
        )
        sources[_checked(name)] = Source(name, settings.read, error=error)
    return dict(sorted(sources.items()))


def corpus_name(file_name: str, *, is_folder: bool) -> str:
    """`wiki.jsonl.zst` is the corpus `wiki`; `wiki.train` and `v1.2` keep their endings."""
    if is_folder:
        return file_name
    name = names.unpacked_name(file_name)
    ending = names.extension(name)
    return name[: -len(ending) - 1] if ending[:1].isalpha() and not roles.is_split_word(ending) else name


def corpora_folder_entries(settings: SourceSettings) -> tuple[list[Path], list[Problem]]:
    """What stands directly in [paths] corpora: the corpora, and the rest, each with its reason."""
    folder, build_folder = settings.corpora_folder, settings.build_folder.resolve()
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    reasons = {entry: names.clutter_reason(entry.name) for entry in entries if entry.resolve() != build_folder}
    kept = [entry for entry, reason in reasons.items() if not reason]
    # A dataset downloaded straight into the folder brings its side files along.
    if len({split for entry in kept for split in roles.splits_named_in(entry.name)}) > 1:
        reasons |= {entry: "side file" for entry in kept if entry.is_file() and names.is_side_file(entry.name)}
    passed_over = [Problem(entry.name, 0, reason) for entry, reason in reasons.items() if reason]
    return [entry for entry in kept if not reasons[entry]], passed_over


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
            raise UserError(f"The corpus `{name}` is both {located[name]} and {location}. Rename one of them.")
        located[_checked(name)] = location
    return located


def _checked(name: str) -> str:
    """A name becomes a file name and a partition key, where `...` means a range."""
    if not name or name[0] == "." or name[-1] == "." or "..." in name or "/" in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name a corpus. Rename it: no slash, control code, `...` or dot at an end.")
    if len(name.encode()) > 200:
        raise UserError(f"{name!r} is too long to name a corpus. Rename it to at most 200 bytes.")
    return name


def list_corpus(name: str, location: str, settings: SourceSettings, pool: Pool | None = None) -> list[Source]:
    """The corpus at `location`, followed by its held-out parts."""
    read = read_settings_of(settings.corpus.get(name) or settings.read)
    try:
        listing = list_source(location, read, settings.build_folder, pool)
        _refuse_unpacked_copies(listing)
        data = [file for file in listing.files if not names.is_side_file(file.path)]
        parts = roles.divide(data, location) if read.held_out else None
    except UserError as error:
        return [Source(name, read, error=str(error))]
    whole = Source(name, read, listing.root, listing.files, listing.left_out)
    if len(data) < len(listing.files) and (parts or _is_mostly_records(data, read)):
        sides = [Problem(file.path, 0, "side file") for file in listing.files if names.is_side_file(file.path)]
        whole = dataclasses.replace(whole, files=data, left_out=listing.left_out + sides)
    if not parts:
        return [whole]
    train = dataclasses.replace(whole, files=parts.pop("train"), is_dataset=True, family=name)
    others = []
    for split, files in parts.items():
        own: CorpusSettings | ReadSettings = settings.corpus.get(f"{name}.{split}") or read
        others.append(Source(f"{name}.{split}", read_settings_of(own), listing.root, files, [], True, split, name))
    return [train, *others]


def _is_mostly_records(files: list[File], settings: ReadSettings) -> bool:
    return sum(file.size if names.is_records(file.path, settings) else -file.size for file in files) > 0


def _refuse_unpacked_copies(listing: Listing) -> None:
    if not names.has_packed(file.path for file in listing.files):
        return
    unpacked = {name: file.path for file in listing.files if (name := names.unpacked_name(file.path)) != file.path}
    for file in listing.files:
        path = file.path
        while path:
            if path in unpacked:
                raise unpacked_copy_error(listing.root, unpacked[path], path)
            path = path.rpartition("/")[0]
        inner, codec = names.unwrap(file.path)
        twin = unpacked.get(names.unpacked_name(file.path), file.path)
        if twin != file.path and names.unwrap(twin)[0] == inner:  # a.tar beside a.tar.gz, or a.txt.gz beside a.txt.xz.
            raise unpacked_copy_error(listing.root, *((file.path, twin) if codec else (twin, file.path)))


def unpacked_copy_error(root: str, archive: str, copy: str) -> UserError:
    return UserError(
        f"{root}/{archive} stands beside its unpacked copy {copy}, so each document would be read twice. "
        "Remove one of them, or `exclude` it."
    )
