"""The `corpus` stage: read what has changed, keep the rest, and put the parts in order."""

import itertools
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from tok_assets.corpus import segments
from tok_assets.corpus.dedup import drop_repeats
from tok_assets.corpus.model import Corpus, Manifest, Part
from tok_assets.corpus.segment_writer import SegmentWriter
from tok_assets.corpus.segments import Segment, Span
from tok_assets.errors import UserError, printable
from tok_assets.runtime.files import descriptor, load, random_name, sync, syncing
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.sources import names, roles, tasks
from tok_assets.sources.discovery import Source, no_documents, unpacked_copy_error
from tok_assets.sources.documents import BORDER
from tok_assets.sources.listing import File, SourceChanged, is_remote
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.reading import read_files
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.state import Reading, Slice

Groups = dict[str, list[Segment]]  # The segments of each group of files, by its key in `Source.groups`.

_OTHER_COPY = (
    "Some files in {} are missing on a worker, or have another size or time there, so this machine reads them. "
    "For the workers to read them, copy them with their times (`rsync -a`)."
)


class Task(NamedTuple):
    segment: Path
    address: str
    files: list[File]
    share: Slice | None
    settings: ReadSettings
    is_dataset: bool
    may_be_copy: bool


class Request(NamedTuple):
    source: Source
    folder: Path
    earlier: Corpus | None = None


class _Due(NamedTuple):
    """A task, and what the driver keeps of it."""

    task: Task
    n_bytes: int
    source: Source
    key: str  # Of its group of files.


def read_corpora(requests: list[Request], pool: Pool, progress: Progress) -> list[Corpus]:
    """Write the segments that each folder lacks. An earlier corpus stays whole until the result is saved.

    Several corpora are read by a single task, so they should be small.
    """
    stored = {request.source.name: _stored_groups(request) for request in requests}
    work = [due for request in requests for due in _due(request, stored[request.source.name], pool)]
    read = _read(work, pool, progress, as_one_task=len(requests) > 1) if work else {}

    def corpus_of(source: Source, folder: Path, earlier: Corpus | None) -> Corpus:
        is_same = earlier and (earlier.manifest.signature, earlier.manifest.location) == (
            source.signature,
            source.location,
        )
        if earlier and is_same and source.name not in read:
            return earlier
        groups = stored[source.name] | read.get(source.name, {})
        corpus = assemble(source, folder, {key: groups[key] for key in source.groups})
        _refuse_faults(source, corpus)
        return corpus

    return [corpus_of(*request) for request in requests]


def read_tasks(some: list[Task]) -> list[Segment | None]:
    """Runs on a worker. What stops the build is returned, since only the driver knows a slice's line numbers."""
    return [_read_task(task) for task in some]


def _read_task(task: Task) -> Segment | None:
    """The result is None if this worker's copy of a file is not certainly the one that was listed."""
    if finished := segments.read_summary(task.segment):
        return finished.segment
    temporary = task.segment.with_suffix(f".{random_name()}.partial")
    try:
        with descriptor(temporary, os.O_WRONLY | os.O_CREAT) as fd, ExitStack() as stack:
            if task.share is None and task.files[0].size > segments.WRITE_BEHIND_BYTES:
                stack.enter_context(syncing(temporary, is_cache=True))
            reading = Reading(
                task.settings,
                _reporter(task.segment.with_suffix(".report"), stack),
                task.is_dataset,
                may_be_copy=task.may_be_copy,
            )
            writer = SegmentWriter(fd, task.segment.name, reading.tally)
            for batch in read_files(task.address, task.files, reading, task.share):
                writer.add(batch)
            segment = writer.finish(task.files, reading.n_lines, reading.first_members)
        temporary.replace(task.segment)
    except BadInput as error:
        return Segment(task.segment.name, [], 0, {}, {}, {}, failure=error.problem)
    except SourceChanged:
        if not task.may_be_copy or is_remote(task.address):
            raise
        return None
    finally:
        temporary.unlink(missing_ok=True)
    return segment


def assemble(source: Source, folder: Path, groups: Groups) -> Corpus:
    tally: Counter[str] = Counter("skipped" if problem.fix else "passed over" for problem in source.left_out)
    spans = []
    for segment, first_line in _numbered(groups.values()):
        tally.update(segment.tally)
        spans += [msgspec.structs.replace(span, first_line=first_line) for span in segment.spans]
    _refuse_unclear_archives(source, groups, tally)
    if source.settings.dedup:
        spans = drop_repeats(folder, spans)
    parts = [part for run in _runs(spans) if (part := _part(folder, run)).n_docs]
    tally["repeats"] = sum(span.n_docs for span in spans) - sum(part.n_docs for part in parts)
    content = fingerprint([part.digest for part in parts])
    manifest = Manifest(
        source.signature,
        source.rules,
        content,
        source.role,
        source.family,
        source.n_bytes,
        +tally,
        groups,
        parts,
        source.location,
    )
    return Corpus(source.name, folder, manifest)


def report_of(source: Source, corpus: Corpus) -> Iterator[Problem]:
    """Everything that was passed over or skipped, with the reason."""
    yield from map(_printable, source.left_out)
    for segment, first_line in _numbered(corpus.manifest.groups.values()):
        path = (corpus.folder / segment.name).with_suffix(".report")
        if path.exists():
            with path.open("rb") as lines:
                yield from (_moved(msgspec.json.decode(line, type=Problem), first_line) for line in lines)


def stop_at(problem: Problem, source: Source) -> UserError:
    return UserError(f'{source.root}/{problem} To go on without it, set on_error = "skip".')


def _refuse_faults(source: Source, corpus: Corpus) -> None:
    """Stop at what an earlier run skipped, if the settings no longer allow that, and at a corpus without documents."""
    faults = (problem for problem in report_of(source, corpus) if problem.fix)
    fault = next(faults, Problem("", 0, "some records were skipped")) if corpus.tally["skipped"] else None
    if fault and source.settings.on_error == "fail":
        raise stop_at(fault, source)
    if not corpus.n_docs:
        why = (
            f"what is not empty was skipped, first {source.root}/{fault}"
            if fault
            else f"{source.location} holds no text"
        )
        raise UserError(no_documents(source.name, why))


def _stored_groups(request: Request) -> Groups:
    """The earlier groups whose segments are all there."""
    source, folder, earlier = request
    if source.error:
        raise UserError(source.error)
    if source.settings.on_error == "fail":
        for problem in source.left_out:
            if problem.fix:
                raise stop_at(problem, source)
    folder.mkdir(parents=True, exist_ok=True)
    present = set(os.listdir(folder))
    for name in present:
        if name.endswith(".partial"):  # A killed run's. Each attempt has a name of its own.
            (folder / name).unlink(missing_ok=True)
    known = earlier.manifest.groups if earlier else {}
    return {key: group for key, group in known.items() if all(segment.name in present for segment in group)}


def _due(request: Request, stored: Groups, pool: Pool) -> Iterator[_Due]:
    source = request.source
    for key, files in source.groups.items():
        if key in stored:
            continue
        shares = tasks.slices(source.address, files[0], source.settings) if len(files) == 1 else []
        for share in shares or (None,):
            path = request.folder / f"{fingerprint(key, share)}.segment"
            task = Task(path, source.address, files, share, source.settings, source.is_dataset, pool.is_cluster)
            yield _Due(task, sum(file.size for file in files) // max(len(shares), 1), source, key)


def _read(work: list[_Due], pool: Pool, progress: Progress, *, as_one_task: bool) -> dict[str, Groups]:
    """By the corpus's name."""
    total_bytes = sum(due.n_bytes for due in work)
    pool.expect(total_bytes + tasks.FILE_COST_BYTES * sum(len(due.task.files) for due in work))
    advance = progress.expect("Reading", total_bytes)
    behind = ThreadPoolExecutor(1)  # Its thread ends with its work, and a lost write shows in the checksums.
    batches = [[due.task for due in work]] if as_one_task else [[due.task] for due in work]
    results = pool.map_lightly(read_tasks, pool.loading(batches, _load_sources))
    read: dict[str, Groups] = {}
    has_told = False
    for segment, due in zip(itertools.chain.from_iterable(results), work, strict=True):
        group = read.setdefault(due.source.name, {}).setdefault(due.key, [])
        if segment is None and not has_told:
            progress.notice(_OTHER_COPY.format(due.source.root))
            has_told = True
        segment = segment or _read_task(due.task._replace(may_be_copy=False))
        assert segment is not None
        if segment.failure:
            raise stop_at(_moved(segment.failure, sum(before.n_lines for before in group)), due.source)
        group.append(segment)
        if total_bytes > segments.WRITE_BEHIND_BYTES:
            behind.submit(sync, due.task.segment)
        advance(due.n_bytes)
    return read


def _load_sources(some: list[Task]) -> None:
    for task in some:
        file, share = task.files[0], task.share
        if len(task.files) > 1 or is_remote(task.address):
            continue
        if share and share.kind in ("text", "jsonl", "tar"):  # The others' slices do not count bytes.
            load(f"{task.address}/{file.path}", share.start, share.stop - share.start)
        elif names.unwrap(file.path)[1]:
            load(f"{task.address}/{file.path}", 0, file.size)


def _reporter(path: Path, stack: ExitStack) -> Callable[[Problem], None]:
    """Writes problems to a file of their own as they come: there can be millions, and usually there is none."""
    file: IO[bytes] | None = None

    def report(problem: Problem) -> None:
        nonlocal file
        file = file or stack.enter_context(path.open("wb"))
        file.write(msgspec.json.encode(_printable(problem)) + b"\n")

    return report


def _printable(problem: Problem) -> Problem:
    return Problem(printable(problem.file), problem.line, printable(problem.cause), printable(problem.fix))


def _moved(problem: Problem, first_line: int) -> Problem:
    return msgspec.structs.replace(problem, line=problem.line + first_line) if problem.line else problem


def _numbered(groups: Iterable[list[Segment]]) -> Iterator[tuple[Segment, int]]:
    """Each segment, with the number of lines in the slices before it."""
    for group in groups:
        first_line = 0
        for segment in group:
            yield segment, first_line
            first_line += segment.n_lines


def _runs(spans: list[Span]) -> Iterator[list[Span]]:
    """Join the spans that only a task's end divided, so that borders do not depend on files or slices."""
    run: list[Span] = []
    for span in spans:
        if run and (
            run[-1].ends_part or sum(each.text_bytes for each in run) + span.text_bytes > segments.max_part_bytes()
        ):
            yield run
            run = []
        run.append(span)
    if run:
        yield run


def _part(folder: Path, spans: list[Span]) -> Part:
    first = spans[0]
    if len(spans) == 1 and not first.keep:
        return Part(first.digest, first.n_docs, first.text_bytes - first.n_docs * len(BORDER), (first,))
    index = Part(b"", 0, 0, tuple(spans)).index(folder)
    return Part(segments.digest_of(index), len(index), int(index["size"].sum()), tuple(spans))


def _refuse_unclear_archives(source: Source, groups: Groups, tally: Counter[str]) -> None:
    """What only an archive's members show: held-out data inside it, or its unpacked copy beside it."""
    if not tally["members"]:
        return
    if source.role == "train" and not source.is_role_told:
        roles.refuse_roles_in_archives(tally, source.root)
    paths = {file.path for file in source.files}
    for segment, _ in _numbered(groups.values()):
        for archive, member in segment.first_members.items():
            if (copy := posixpath.join(posixpath.dirname(archive), member)) in paths and not names.is_side_file(copy):
                raise unpacked_copy_error(source.root, archive, copy)
