"""Where validation data comes from: a source's own held-out corpora, or a share split off."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import numpy.typing as npt

from tok_assets.curate.hash_set import HashSet
from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Hashes, Int64s
from tok_assets.ranges import Ranges
from tok_assets.training.arguments import one_of
from tok_assets.training.reader import Documents, TokenFile, require_one_vocabulary

SCAN_DOCS = 1 << 18
TAIL_TOLERANCE = 0.25  # A tail starts at a document border if that changes its size by no more than this.


def hold_out(file: TokenFile, share: float, by: str) -> tuple[Documents, Documents]:
    if not 0 < share < 1:
        raise UserError(f"The validation share is {share!r}. Make it above 0 and below 1, such as 0.01.")
    one_of(("hash", "tail"), by=by)
    if file.split != "train":
        raise UserError(f"{file.path} is itself {file.split} data. Call hold_out() on the training corpus.")
    own = held_out_siblings([file])
    own = [sibling for sibling in own if sibling.split == "validation"] or own
    if len(own) > 1:
        names = ", ".join(sibling.path.name for sibling in own)
        raise UserError(f"{file.path} has several held-out corpora: {names}. Open the one to validate on yourself.")
    if own:
        require_one_vocabulary([file, *own])
        return file, own[0]
    (train,), (validation,) = split_off([file], [file], share, by)
    return train, validation


def held_out_siblings(files: Sequence[TokenFile]) -> list[TokenFile]:
    """The validation and test corpora of these files' families, from the same folder. Empty ones are left out."""
    families = {(file.path.parent, file.family) for file in files}
    siblings = []
    for folder in sorted({folder for folder, _ in families}):
        for path in sorted(folder.glob("*.h5")):
            try:
                other = TokenFile(path)
            except UserError:
                if any(path.name.startswith(f"{file.path.stem}.") for file in files):
                    raise  # Its name makes it a sibling, and passing it over would silently change the validation data.
                continue
            if other.split != "train" and (folder, other.family) in families and len(other):
                siblings.append(other)
    return siblings


def split_off(
    files: Sequence[TokenFile], donors: Sequence[TokenFile], share: float, by: str
) -> tuple[list[Documents], list[Documents]]:
    """The training and the validation side of each file, when each of the `donors` gives up `share`.

    Every copy of a held-out document goes to the validation side too, in whichever of `files` it is.
    """
    held: list[Hashes] = [np.empty(0, np.uint64)]
    cuts: dict[TokenFile, tuple[int, int]] = {}
    for file in filter(len, donors):
        if by == "hash" and len(file) > 1:
            held += [hashes[hashes < int(share * 2**64)] for hashes in _scan(file)]
            continue
        first, position = _tail(file, share)
        # Part of a document can be held out only if no copy of it is whole on either side.
        if position is not None and _n_copies(files, file.hashes[first]) == 1:
            cuts[file] = first, position
            first += 1
        held.append(file.hashes[first:])

    held_hashes = HashSet.of(np.sort(np.concatenate(held)))
    train, validation = zip(*(_partition(file, held_hashes, cuts.get(file)) for file in files), strict=True)
    for side, name, change in (validation, "validation", "Raise"), (train, "training", "Lower"):
        if not any(map(len, side)):
            other_way = "split off the tail" if by == "hash" else "add text"
            raise UserError(
                f"Splitting {share:g} of {', '.join(file.path.stem for file in donors)} off by {by} leaves no {name} "
                f"data (there are {sum(map(len, donors)):,} documents). {change} the share, or {other_way}"
                + (' (by="tail"; in an export, --validation-by tail).' if by == "hash" else ".")
            )
    return list(train), list(validation)


def _tail(file: TokenFile, share: float) -> tuple[int, int | None]:
    """The document with which the last `share` of the tokens begins, and the position if that is inside it."""
    n_wanted = round(file.n_tokens * share)
    if not n_wanted:
        return len(file), None
    position = file.n_tokens - n_wanted
    number = int(file.docs.searchsorted(position, "right")) - 1
    start, stop = _extent(file, number)
    distance, nearest = min((position - start, number), (stop - position, number + 1))
    if file.train_on:  # A conversation is never cut.
        return min(nearest, len(file) - 1), None
    if nearest > 0 and distance <= n_wanted * TAIL_TOLERANCE:
        return nearest, None
    return number, position if position > start + file.n_leading else None


def _partition(file: TokenFile, held: HashSet, cut: tuple[int, int] | None) -> tuple[Documents, Documents]:
    borders = _changes(map(held.has, _scan(file)))
    borders = np.concatenate([[0], borders, [len(file)]])
    if cut:
        borders = np.append(borders, [cut[0], cut[0] + 1])
    borders = np.unique(borders)
    starts, stops = borders[:-1], borders[1:]
    is_held = held.has(file.hashes[starts])
    is_kept, head, tail = ~is_held, None, None
    if cut:
        number, position = cut
        start, stop = _extent(file, number)
        head, tail = (start, position), (position, stop)
        is_held |= starts == number
    validation = Documents(file, Ranges(starts[is_held], stops[is_held]), omitted=head)
    validation.is_validation_side = True
    return Documents(file, Ranges(starts[is_kept], stops[is_kept]), omitted=tail), validation


def _changes(chunks: Iterable[npt.NDArray[np.bool_]]) -> Int64s:
    """The places at which a sequence of flags differs from the flag before."""
    places, n_seen, last = [np.empty(0, np.int64)], 0, False
    for flags in chunks:
        places.append(n_seen + np.flatnonzero(np.diff(flags, prepend=last)))
        n_seen, last = n_seen + len(flags), flags[-1]
    return np.concatenate(places)


def _n_copies(files: Sequence[TokenFile], text_hash: np.uint64) -> int:
    return sum(int(np.count_nonzero(hashes == text_hash)) for file in files for hashes in _scan(file))


def _extent(file: TokenFile, number: int) -> tuple[int, int]:
    start = int(file.docs[number])
    return start, start + file.n_leading + len(file[number])


def _scan(file: TokenFile) -> Iterator[Hashes]:
    for start in range(0, len(file), SCAN_DOCS):
        yield file.hashes[start : start + SCAN_DOCS]
        file.mapped.release_pages()
