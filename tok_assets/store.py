"""The build folder: its paths, its lock, and how each output is loaded and replaced.

corpus/<name>/  tokenizer.json  tokens/  counts/  rank_map.h5  adaptive/  exports/     the outputs
history/        earlier tokenizers and rank maps
state/          what is known about the outputs: the tokenizer's facts, marks of damage
work/           unfinished files; the next run resumes a large corpus's tokens from them
dagster/        the Dagster home, unless DAGSTER_HOME names another
"""

import fcntl
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from tok_assets.arrays.plan import Plan
from tok_assets.corpus.model import Corpus, Manifest
from tok_assets.errors import Damaged
from tok_assets.exports.manifest import stored_export
from tok_assets.hdf5.file import ArrayFile
from tok_assets.runtime.files import atomic, descriptor, make_folder, publish
from tok_assets.sources.problems import Problem
from tok_assets.tokenizer.model import Facts, Tokenizer

Record = TypeVar("Record")

PARTITIONED_FILES = ("tokens", "counts", "adaptive")
_SEGMENT_SUFFIXES = (".segment", ".pack", ".report", ".partial")  # Format 1 named its segments .pack.


class Fit(msgspec.Struct, frozen=True):
    """A tokenizer, and fingerprints of what it was made from."""

    tokenizer: Tokenizer
    settings: str
    inputs: str


class _FitRecord(msgspec.Struct):
    facts: Facts
    settings: str
    inputs: str


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.tokenizer_path = root / "tokenizer.json"
        self._scratch = root / "work/scratch.unfinished"  # For files that are not worth resuming.

    def path(self, asset: str, name: str | None = None) -> Path:
        """Where an HDF5 output stands."""
        return self.root / (f"{asset}/{name}.h5" if name else f"{asset}.h5")

    def corpus_folder(self, name: str) -> Path:
        return self.root / f"corpus/{name}"

    def report_path(self, name: str) -> Path:
        return self.root / f"corpus/{name}.report.jsonl"

    def export_folder(self, format: str) -> Path:
        return self.root / "exports" / format

    def work_folder(self, asset: str, name: str | None = None) -> Path:
        return self.root / f"work/{asset}-{name or ''}.unfinished"

    def names(self) -> list[str]:
        """The corpora that have outputs."""
        return sorted(
            {
                path.parent.name
                for name in ("manifest", "*.segment", "*.pack")
                for path in self.root.glob(f"corpus/*/{name}")
            }
        )

    @contextmanager
    def lock(self, on_wait: Callable[[str], None]) -> Iterator[None]:
        """One writer at a time. The system frees the lock when its process ends, however that happens."""
        self.root.mkdir(parents=True, exist_ok=True)
        with descriptor(self.root / ".lock", os.O_RDWR | os.O_CREAT) as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait(f"Another run is writing to {self.root}. Waiting for it to finish.")
                fcntl.flock(fd, fcntl.LOCK_EX)
            shutil.rmtree(self._scratch, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def remove_corpus(self, name: str) -> None:
        """Delete a corpus's outputs. Its manifest goes last, so that an interrupted removal can be repeated."""
        folder = self.corpus_folder(name)
        files = [self.path(asset, name) for asset in PARTITIONED_FILES]
        stored = [path for path in folder.iterdir() if path.suffix in _SEGMENT_SUFFIXES]
        for path in (
            *files,
            *map(self._mark_of, files),
            self.report_path(name),
            *stored,
            folder / "manifest",
        ):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # Someone else's file is in it.
            folder.rmdir()

    def remove_unfinished(self) -> None:
        for folder in self.root.glob("work/*.unfinished"):
            shutil.rmtree(folder)

    # HDF5 files

    def arrays(self, asset: str, name: str | None = None) -> ArrayFile | None:
        """None if the file is absent or known to be damaged."""
        path = self.path(asset, name)
        if path.exists() and not self._mark_of(path).exists():
            with suppress(Damaged):
                return ArrayFile.open(path)
        return None

    def folder_for(self, plan: Plan) -> Path:
        """Where its file is written."""
        make_folder(folder := self.work_folder(plan.asset, plan.name) if plan.is_resumable else self._scratch)
        return folder

    def publish_arrays(self, plans: list[Plan], files: list[ArrayFile]) -> list[ArrayFile]:
        targets = [self.path(plan.asset, plan.name) for plan in plans]
        publish({file.path: target for file, target in zip(files, targets, strict=True)})
        for plan, target in zip(plans, targets, strict=True):
            self._mark_of(target).unlink(missing_ok=True)
            if (own_folder := self.work_folder(plan.asset, plan.name)).exists():
                shutil.rmtree(own_folder)
        return [file.published_at(target) for file, target in zip(files, targets, strict=True)]

    def mark_damaged(self, path: Path) -> None:
        """Make sure that nothing of a file is used again. An output stays in place until it is replaced."""
        if path.is_relative_to(self.root / "work"):
            path.unlink(missing_ok=True)
        else:
            self._mark_of(path).parent.mkdir(exist_ok=True)
            self._mark_of(path).touch()

    def _mark_of(self, path: Path) -> Path:
        return self.root / f"state/{'-'.join(path.relative_to(self.root).parts)}.damaged"

    def keep_in_history(self, path: Path) -> Path:
        content = path.read_bytes()
        stamp = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(path.stat().st_mtime))}-{xxhash.xxh32_hexdigest(content)}"
        kept = self.root / "history" / f"{path.stem}-{stamp}{path.suffix}"
        _write(kept, content)
        return kept

    # Corpora

    def corpus(self, name: str) -> Corpus | None:
        manifest = _read_record(self.corpus_folder(name) / "manifest", Manifest)
        return Corpus(name, self.corpus_folder(name), manifest) if manifest else None

    def write_corpus(self, corpus: Corpus, report: Iterable[Problem]) -> None:
        lines = (msgspec.json.encode(problem) + b"\n" for problem in report)
        if first := next(lines, None):
            with atomic(self.report_path(corpus.name)) as temporary, temporary.open("wb") as file:
                file.writelines(itertools.chain([first], lines))
        else:
            self.report_path(corpus.name).unlink(missing_ok=True)
        _write_record(corpus.folder / "manifest", corpus.manifest, is_cache=True)
        used = {Path(segment.name).stem for segment in corpus.segments()}
        for path in corpus.folder.iterdir():
            if path.suffix in _SEGMENT_SUFFIXES and path.stem not in used:
                path.unlink()

    # The tokenizer

    def fit(self) -> Fit | None:
        """None if tokenizer.json is absent, or is not as it was written."""
        if not self.tokenizer_path.exists():
            return None
        json = self.tokenizer_path.read_bytes()
        record = _read_record(self._record_of(json), _FitRecord)
        return Fit(Tokenizer(json, record.facts), record.settings, record.inputs) if record else None

    def write_fit(self, fit: Fit) -> None:
        # The record is named by the JSON's hash and comes first, so a kill between the two leaves a matching pair.
        record = self._record_of(fit.tokenizer.json)
        _write_record(record, _FitRecord(fit.tokenizer.facts, fit.settings, fit.inputs))
        _write(self.tokenizer_path, fit.tokenizer.json)
        for other in set(record.parent.glob("tokenizer-*.record")) - {record}:
            other.unlink()

    def _record_of(self, json: bytes) -> Path:
        return self.root / "state" / f"tokenizer-{xxhash.xxh3_128_hexdigest(json)}.record"

    # Exports

    def export_fingerprint(self, format: str) -> str | None:
        """None unless every file of the export is there."""
        manifest = stored_export(self.export_folder(format))
        return manifest.fingerprint if manifest else None


def _write(path: Path, content: bytes, *, is_cache: bool = False) -> None:
    with atomic(path, is_cache=is_cache) as temporary:
        temporary.write_bytes(content)


def _write_record(path: Path, record: object, *, is_cache: bool = False) -> None:
    content = msgspec.msgpack.encode(record)
    _write(path, xxhash.xxh3_64_digest(content) + content, is_cache=is_cache)


def _read_record(path: Path, kind: type[Record]) -> Record | None:
    """None if it is absent, damaged or of another shape: all of which means making it anew."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        content = memoryview(path.read_bytes())
        if content[:8] == xxhash.xxh3_64_digest(content[8:]):
            return msgspec.msgpack.decode(content[8:], type=kind)
    return None
