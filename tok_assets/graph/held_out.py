"""Keeps data that was held out from becoming training data unnoticed. It goes by content, not by file names.

Documents can leave a held-out corpus in one run and reach a training corpus in a later one. So the build folder keeps
the hashes of those that were lost, until a build finds them in training data.
"""

import functools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import numpy.typing as npt

from tok_assets.corpus.build import read_corpus
from tok_assets.corpus.model import Corpus
from tok_assets.curate.rules import RULES
from tok_assets.curate.where import fields_to_store
from tok_assets.errors import UserError
from tok_assets.graph.run import Run
from tok_assets.hdf5.file import ArrayFile
from tok_assets.hdf5.layout import Hashes

SCAN_DOCS = 1 << 20

_NONE = np.empty(0, np.uint64)


def read_today(run: Run, name: str) -> Corpus:
    """A corpus as its source stands. Its new segments are part of no output until a manifest names them."""
    folder, earlier = run.stages["corpus"].path(run.store, name), run.stored("corpus", name)
    fields = fields_to_store((source := run.source(name)).settings)
    return run.once(("read", name), lambda: read_corpus(source, folder, earlier, run.pool, run.progress, fields))


def guard(run: Run, name: str) -> None:
    """Stop a refresh of a corpus that gives up held-out documents to training, or takes them. A build says so."""
    for held_out, training, n_docs in _moves(run):
        move = f"{n_docs:,} documents that `{held_out}` held out are now training data in `{training}`"
        if run.is_build and name == training:
            run.once(move, functools.partial(run.progress.notice, f"{move}."))
        elif not run.is_build and name in (held_out, training):
            raise UserError(
                f"The corpus `{name}` is kept as it was: {move}. Undo the change, set `role`, or if it is meant, "
                "run `tok-assets build`."
            )


def note_removal(run: Run, name: str) -> None:
    """Call this before a corpus's outputs are deleted. If it is held out, all of its documents count as lost."""
    if (file := run.stored("tokens", name)) and file.attributes["split"] != "train":
        lost = _read_lost(run)
        _write_lost(run, lost | {name: np.union1d(lost.get(name, _NONE), file["hashes"])})


def _read_lost(run: Run) -> dict[str, Hashes]:
    record = run.store.state("held-out", dict[str, bytes]) or {}
    return {name: np.frombuffer(hashes, "<u8") for name, hashes in record.items()}


def _write_lost(run: Run, lost: dict[str, Hashes]) -> None:
    record = {name: hashes.astype("<u8").tobytes() for name, hashes in lost.items() if len(hashes)}
    if record != (run.store.state("held-out", dict[str, bytes]) or {}):
        run.store.write_state("held-out", record)


def _moves(run: Run) -> list[tuple[str, str, int]]:
    return run.once("held-out moves", lambda: list(_find_moves(run)))


def _find_moves(run: Run) -> Iterator[tuple[str, str, int]]:
    """Each held-out corpus that has lost documents, the training corpus that gained them, and their number."""

    def has_changed(name: str) -> bool:
        stored = run.stored("corpus", name)
        return name not in run.sources or not stored or not run.stages["corpus"].is_current(run, name, stored)

    def may_have_gained(name: str) -> bool:
        """A copy that was left out of training comes back once the held-out corpus no longer has it."""
        curated = run.stored("curated", name)
        dropped = curated.record.counts if curated else {}
        return has_changed(name) or any(rule.needs_held_out and rule.name in dropped for rule in RULES)

    earlier = {name: file for name in run.store.names() if (file := run.stored("tokens", name))}
    was_trained_on = {name: file for name, file in earlier.items() if file.attributes["split"] == "train"}
    lost_by_corpus = _read_lost(run)
    for held_out in filter(has_changed, earlier.keys() - was_trained_on.keys()):
        lost_by_corpus[held_out] = np.union1d(lost_by_corpus.get(held_out, _NONE), earlier[held_out]["hashes"])
    for held_out, lost in sorted(lost_by_corpus.items()):
        if held_out in run.sources and held_out not in run.training_corpora:
            with suppress(UserError):  # If it cannot be read, any of its documents may have moved.
                lost = lost[~_found(lost, _hashes_of_corpus(read_today(run, held_out)))]
        in_training = np.zeros(len(lost), np.bool_)
        for training in filter(may_have_gained, run.training_corpora if len(lost) else ()):
            with suppress(UserError):  # That error is the corpus's own, and stops it anyway.
                gained = _found(lost, _hashes_of_corpus(read_today(run, training)))
                in_training |= gained
                if training in was_trained_on and gained.any():
                    gained &= ~_found(lost, _hashes_of_file(was_trained_on[training]))
                if gained.any():
                    yield held_out, training, int(gained.sum())
        lost_by_corpus[held_out] = lost[~in_training] if run.is_build else lost
    _write_lost(run, lost_by_corpus)


def _found(wanted: Hashes, batches: Iterator[Hashes]) -> npt.NDArray[np.bool_]:
    """For each of the sorted hashes `wanted`, whether a batch has it."""
    found = np.zeros(len(wanted), np.bool_)
    for hashes in batches if len(wanted) else ():
        places = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
        found[places[wanted[places] == hashes]] = True
    return found


def _hashes_of_corpus(corpus: Corpus) -> Iterator[Hashes]:
    return (index["hash"] for index in corpus.indexes())


def _hashes_of_file(file: ArrayFile) -> Iterator[Hashes]:
    n_docs = file.places["hashes"].length
    return (file.read("hashes", start, min(start + SCAN_DOCS, n_docs)) for start in range(0, n_docs, SCAN_DOCS))


def retire_lost_corpora(run: Run) -> None:
    """Take a held-out corpus out of use if its source is gone while its family is still there.

    `hold_out` and the exports find validation data beside the training file, and this data may now be inside it.
    """
    _moves(run)  # Finding the moves needs the files that are removed below, so it must be done first.
    families = {source.family for source in run.sources.values() if not source.error}
    for name in sorted(set(run.store.names()) - run.sources.keys()):
        file = run.stored("tokens", name)
        if file and file.attributes["split"] != "train" and file.attributes["family"] in families:
            kept = run.store.keep_in_history(file.path, file.fingerprint)
            run.remove(name)
            run.progress.notice(
                f"`{name}` has no source any more, and is no longer held-out data. Its tokens are in {kept}."
            )
