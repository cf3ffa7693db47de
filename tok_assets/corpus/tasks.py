"""Read groups of files and slices of files into segments, on the workers."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tok_assets.corpus import segments
from tok_assets.corpus.reports import moved, reporting
from tok_assets.corpus.segment_writer import SegmentWriter
from tok_assets.corpus.segments import Groups, Segment
from tok_assets.errors import UserError
from tok_assets.runtime.files import descriptor, new_path
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.sources import division
from tok_assets.sources.discovery import Source
from tok_assets.sources.listing import File, SourceChanged, is_remote
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.reading import read_files
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.state import Reading, Slice

_OTHER_COPY = (
    "Some files in {} are missing on a worker, or have another size or time there, so this machine reads them. "
    "For the workers to read them, copy them with their times (`rsync -a`)."
)


class _Due(NamedTuple):
    """A segment that is still to be read."""

    key: str  # The key of its group of files in `Source.groups`.
    files: list[File]
    share: Slice | None
    n_bytes: int

    @property
    def cost(self) -> int:
        return self.n_bytes + division.FILE_COST_BYTES * len(self.files)


class _Reader(NamedTuple):
    """What all tasks of a source share."""

    folder: Path
    address: str
    settings: ReadSettings
    is_dataset: bool
    may_be_copy: bool
    writes_behind: bool
    fields: tuple[str, ...]

    def read_task(self, task: list[_Due]) -> list[Segment | Problem | None]:
        """Runs on a worker. A fault ends the task and is returned, since only the driver knows a slice's first line.

        None stands for a segment whose files on this worker are not certainly those that were listed.
        """
        results: list[Segment | Problem | None] = []
        for due in task:
            try:
                results.append(self._read(due))
            except BadInput as error:
                return [*results, error.problem]
            except SourceChanged:
                if not self.may_be_copy:
                    raise
                results.append(None)
        return results

    def _read(self, due: _Due) -> Segment:
        path = self.folder / f"{fingerprint(due.key, due.share, *self.fields)}.segment"
        if finished := segments.read_summary(path):
            return finished.segment
        with new_path(self.folder, ".partial") as temporary:
            with descriptor(temporary, os.O_WRONLY | os.O_CREAT) as fd, reporting(path) as report:
                segment = self._write(due, fd, path.name, report)
            temporary.replace(path)
        return segment

    def _write(self, due: _Due, fd: int, name: str, report: Callable[[Problem], None]) -> Segment:
        reading = Reading(self.settings, report, self.is_dataset, may_be_copy=self.may_be_copy, fields=self.fields)
        writer = SegmentWriter(fd, name, reading.tally, writes_behind=self.writes_behind, has_fields=bool(self.fields))
        for batch in read_files(self.address, due.files, reading, due.share):
            writer.add(batch)
        return writer.finish(due.files, reading.n_lines, reading.first_members)


def read_groups(
    source: Source, keys: list[str], folder: Path, pool: Pool, progress: Progress, fields: tuple[str, ...]
) -> Groups:
    """Read those groups of the source's files into `folder`. A segment that an interrupted run finished is kept."""
    work = []
    for key in keys:
        files = source.groups[key]
        shares = division.slices(source.address, files[0], source.settings) if len(files) == 1 else []
        n_bytes = sum([file.size for file in files]) // max(len(shares), 1)
        work += [_Due(key, files, share, n_bytes) for share in shares or (None,)]
    n_bytes = sum(due.n_bytes for due in work)
    pool.expect(sum(due.cost for due in work))
    advance = progress.expect("Reading", n_bytes)
    may_be_copy = pool.is_cluster and not is_remote(source.address)
    writes_behind = n_bytes > segments.WRITE_BEHIND_BYTES
    reader = _Reader(folder, source.address, source.settings, source.is_dataset, may_be_copy, writes_behind, fields)
    tasks = pool.in_tasks(work, lambda due: due.cost)
    results = itertools.chain.from_iterable(pool.map(reader.read_task, tasks, is_light=True))
    groups: Groups = {key: [] for key in keys}
    has_told = False
    for result, due in zip(results, work, strict=True):
        if result is None:
            if not has_told:
                progress.notice(_OTHER_COPY.format(source.root))
            has_told, (result,) = True, reader._replace(may_be_copy=False).read_task([due])
        if isinstance(result, Problem):
            raise stop_at(moved(result, sum(before.n_lines for before in groups[due.key])), source)
        assert result is not None
        groups[due.key].append(result)
        advance(due.n_bytes)
    return groups


def stop_at(problem: Problem, source: Source) -> UserError:
    return UserError(f'{source.root}/{problem} To go on without it, set on_error = "skip".')
