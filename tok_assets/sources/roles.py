"""Which files and corpora are a dataset's official validation or test data."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal

from tok_assets.errors import UserError, listing
from tok_assets.sources.listing import File

Role = Literal["train", "validation", "test"]

_SPLITS: dict[str, Role] = {"train": "train", "test": "test"}
_SPLITS |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")
_WORD = re.compile(rf"(?<![^\W\d_])(?:{'|'.join(_SPLITS)})(?![^\W\d_])")
_WAYS_OUT = (
    'Give each part a corpus of its own ([corpus.NAME] and [corpus."NAME.validation"], each with `source` and '
    "`include`), or set held_out = false to train on all of it."
)


def is_split_word(word: str) -> bool:
    return word.lower() in _SPLITS


def splits_named_in(path: str) -> set[Role]:
    lower = path.lower()
    if "train" not in lower and "val" not in lower and "test" not in lower and "dev" not in lower:
        return set()  # Ten times as fast as the pattern, over a million files.
    return {_SPLITS[word] for word in _WORD.findall(lower)}


def divide(files: list[File], where: str) -> dict[Role, list[File]] | None:
    """The files by split, or None if the source has no held-out parts."""
    if len(files) < 2 or not any("train" in file.path.lower() for file in files):
        return None
    # A word in what all paths share (`train_data/`) tells nothing.
    prefix = os.path.commonprefix([files[0].path, files[-1].path])  # noqa: RUF071
    shared = re.sub(r"[^\W\d_]*\Z", "", prefix)
    parts: dict[Role, list[File]] = {}
    unclear, named_bytes = [], 0
    named: Counter[Role] = Counter()
    for file in files:
        path = file.path[len(shared) :]
        splits = splits_named_in(path)
        if len(splits) > 1:  # In `train/test_of_time.txt`, the folder decides.
            splits = next(({_SPLITS[name]} for name in path.lower().split("/") if name in _SPLITS), splits)
        if splits:
            named.update(splits)
            named_bytes += file.size
        if len(splits) == 1:
            parts.setdefault(splits.pop(), []).append(file)
        else:
            unclear.append(file.path)
    if not _has_train_and_more(named):
        return None
    if not unclear:
        return parts
    if 2 * named.total() > len(files) or 2 * named_bytes > sum(file.size for file in files):
        raise UserError(
            f"{where}: most files are named as train, validation or test data, but not clearly all: "
            f"{listing(unclear, 5)}. Move or `exclude` those. Or: {_WAYS_OUT}"
        )
    return None


def refuse_splits_in_archives(tally: Counter[str], where: str) -> None:
    """`tally` counts the archive members that were read, and those of them that name each split."""
    named = {split: tally[f"members named {split}"] for split in _SPLITS.values() if tally[f"members named {split}"]}
    if _has_train_and_more(named) and 2 * sum(named.values()) > tally["members"]:
        raise UserError(f"{where}: an archive holds {' and '.join(named)} files together. Unpack it. Or: {_WAYS_OUT}")


def role_by_name(name: str, all_names: Iterable[str]) -> tuple[Role, str]:
    """The split and family of a corpus, going by its own name and those beside it."""
    splits = splits_named_in(name)
    family = _WORD.sub("", name.lower()).strip(" ._-") if splits else name
    if len(splits) != 1 or "train" in splits:
        return "train", family
    base, _, last = name.rpartition(".")
    others = set(all_names)
    if base in others and is_split_word(last):
        return splits.pop(), base
    if any("train" in splits_named_in(other) for other in others):
        return splits.pop(), family
    return "train", name


def _has_train_and_more(splits: Collection[Role]) -> bool:
    return "train" in splits and len(splits) > 1
