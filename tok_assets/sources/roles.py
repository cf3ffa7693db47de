"""Tell from their names which files and corpora are training, validation or test data.

Two rules hold data out. A role's word anywhere in a name counts beside a name that says "train". A word at the end of
a name counts whatever the neighbours are called. `by_ending` turns the second rule off, for a project in which it
would leave nothing to train on.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tok_assets.errors import UserError, listing
from tok_assets.sources import names
from tok_assets.sources.listing import File
from tok_assets.sources.settings import ReadSettings, Role

_ROLES: dict[str, Role] = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation", "holdout"), "validation")
_STARTS, _ENDS = r"(?<![^\W\d_])", r"(?![^\W\d_])"  # Digits and underscores divide words too.
_WORD = re.compile(rf"{_STARTS}({'|'.join(_ROLES)})(?:[ _-]?set)?{_ENDS}")
# What may follow the last word of a name: `-00000-of-00004-8c7b3a2f`, `_shard_3`, `.snappy`.
_SHARD = r"(?:-[0-9a-f]{8,}|[\W\d_]|of|part|shard|chunk|snappy|zstd|gz|warc)*+\Z"
_LAST_WORD = re.compile(_WORD.pattern + _SHARD)
# A family is part of a tokens file's fingerprint, so it is still made with the words of release 0.1.0.
_FAMILY_WORD = re.compile(rf"{_STARTS}(?:train|test|validation|valid|val|dev){_ENDS}")
_WAYS_OUT = (
    'Give each role a corpus of its own ([corpus.NAME] and [corpus."NAME.validation"], each with `source` and '
    "`include`), or set held_out = false to train on all of it."
)


def is_role_word(word: str) -> bool:
    return _WORD.fullmatch(word.lower()) is not None


def roles_named_in(path: str) -> set[Role]:
    lower = path.lower()
    return {_ROLES[word] for word in _WORD.findall(lower)} if _may_name_a_role(lower) else set()


def held_out_by_ending(path: str) -> Role | None:
    """The held-out role in which a file's name ends, or else the name of the nearest such folder."""
    *folders, name = path.split("/")
    endings = map(_ending, [without_extensions(name), *reversed(folders)])
    return next((role for role in endings if role not in (None, "train")), None)


def divide(
    files: list[File], stated: Mapping[str, Role], settings: ReadSettings, where: str, *, by_ending: bool
) -> dict[Role, list[File]]:
    """The files of each role. `stated` holds the roles that a dataset card gives to some paths."""
    if not stated and not _may_name_a_role("/".join([file.path for file in files]).lower()):
        return {"train": files}
    known = _held_out_files(files, settings) | dict(stated) if by_ending else {}
    known = _beside_train(files, known, where) | known
    divided: dict[Role, list[File]] = {}
    for file in files:
        divided.setdefault(known.get(file.path, "train"), []).append(file)
    return divided


def role_of_corpus(name: str, all_names: Collection[str], *, by_ending: bool) -> Role:
    ending = _ending(name) if by_ending else None
    return ending or _role_among(name, all_names, _WORD)


def family_of(name: str, role: Role, all_names: Collection[str], training: Mapping[str, str]) -> str:
    """The name that a held-out corpus shares with the training corpus that it belongs to.

    `training` gives the family of each training corpus.
    """
    base, _, last = name.rpartition(".")
    first_role = _role_among(name, all_names, _FAMILY_WORD)
    n_named = len({_ROLES[word] for word in _FAMILY_WORD.findall(name.lower())})
    stripped = _FAMILY_WORD.sub("", name.lower()).strip(" ._-")
    if role == first_role == "train":
        return stripped if n_named > 1 or "train" in _FAMILY_WORD.findall(name.lower()) else name
    if role == first_role:
        return base if base in all_names and _FAMILY_WORD.fullmatch(last.lower()) else stripped
    alike = (family for other, family in training.items() if _subject(other) == _subject(name))
    return training.get(base, next(alike, _subject(name)))


def count_member(tally: Counter[str], path: str, settings: ReadSettings) -> None:
    """Count what an archive member's name says, for `refuse_roles_in_archives`."""
    tally["members"] += 1
    for role in (named := roles_named_in(path)):
        tally[f"members named {role}"] += 1
    if named and names.is_records(path, settings) and held_out_by_ending(path):
        tally["held-out members"] += 1


def refuse_roles_in_archives(tally: Counter[str], where: str) -> None:
    """An archive is read as a stream, so its members cannot be dealt out to several corpora."""
    named = {role: count for role in _ROLES.values() if (count := tally[f"members named {role}"])}
    if tally["held-out members"] or (_has_train_and_more(named) and 2 * sum(named.values()) > tally["members"]):
        raise UserError(f"{where}: an archive holds {' and '.join(named)} files. Unpack it. Or: {_WAYS_OUT}")


def _held_out_files(files: list[File], settings: ReadSettings) -> dict[str, Role]:
    """Record files whose names end in a held-out word. `test.py` or `blood-test.txt` may be one document of many."""
    named = [file.path for file in files if roles_named_in(file.path)]
    ended = {path: role for path in named if (role := held_out_by_ending(path))}
    if len(ended) == len(files):
        return ended
    has_train_txt = any(path.lower().rpartition("/")[2] == "train.txt" for path in named)
    return {
        path: role
        for path, role in ended.items()
        if names.is_records(path, settings) or (has_train_txt and is_role_word(path.lower().removesuffix(".txt")))
    }


def _beside_train(files: list[File], known: Mapping[str, Role], where: str) -> dict[str, Role]:
    """The role of each file, if the paths name `train` and another role."""
    # A word in what all paths share (`train_data/`) tells nothing.
    prefix = os.path.commonprefix([files[0].path, files[-1].path])  # noqa: RUF071
    shared = re.sub(r"[^\W\d_]*\Z", "", prefix)
    found: dict[str, Role] = {}
    unclear, named_bytes = [], 0
    named: Counter[Role] = Counter()
    for file in files:
        path = file.path[len(shared) :]
        roles = {known[file.path]} if file.path in known else roles_named_in(path)
        roles = roles if len(roles) < 2 else _deciding(path) or roles
        if roles:
            named.update(roles)
            named_bytes += file.size
        if len(roles) == 1:
            found[file.path] = roles.pop()
        else:
            unclear.append(file.path)
    if not _has_train_and_more(named):
        return {}
    if not unclear:
        return found
    are_shards = bool(known) and all(without_extensions(path)[-1:].isdigit() for path in unclear)
    if are_shards and all(role == "train" or path in known for path, role in found.items()):
        return found
    if 2 * named.total() > len(files) or 2 * named_bytes > sum(file.size for file in files):
        raise UserError(
            f"{where}: most files are named as train, validation or test data, but not clearly all: "
            f"{listing(unclear, 5)}. Move or `exclude` those. Or: {_WAYS_OUT}"
        )
    return {}


def _deciding(path: str) -> set[Role]:
    """The role of a path that names several: `train/test_of_time.txt` is train, and `training/valid.txt` is not."""
    folders = path.lower().split("/")[:-1]
    if "train" not in folders and (role := held_out_by_ending(path)):
        return {role}
    return next((roles_named_in(folder) for folder in folders if is_role_word(folder)), set())


def _role_among(name: str, all_names: Collection[str], word: re.Pattern[str]) -> Role:
    """A corpus is held out if its name says so, beside one that says "train" or as `wiki.test` beside `wiki`."""

    def named_in(text: str) -> set[Role]:
        return {_ROLES[each] for each in word.findall(text.lower())}

    if len(named := named_in(name)) != 1:
        return "train"
    base, _, last = name.rpartition(".")
    has_base = base in all_names and word.fullmatch(last.lower())
    return named.pop() if has_base or any("train" in named_in(other) for other in all_names) else "train"


def _may_name_a_role(lower: str) -> bool:
    """This check is ten times as fast as the pattern, which matters over a million files."""
    return "train" in lower or "val" in lower or "test" in lower or "dev" in lower or "holdout" in lower


def _ending(name: str) -> Role | None:
    return _ROLES[last[1]] if (last := _LAST_WORD.search(name.lower())) else None


def without_extensions(path: str) -> str:
    """`wiki.jsonl.zst` gives `wiki`, but `wiki.train` and `v1.2` keep their endings."""
    name = names.unpacked_name(path)
    ending = names.extension(name)
    return name[: -len(ending) - 1] if ending[:1].isalpha() and not is_role_word(ending) else name


def _subject(name: str) -> str:
    """A corpus's name without its role and shard number: `web` for `Web_val_003`."""
    return _WORD.sub("", _LAST_WORD.sub("", name.lower())).strip(" ._-")


def _has_train_and_more(roles: Iterable[Role]) -> bool:
    return {"train"} < set(roles)
