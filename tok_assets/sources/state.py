"""What the readers share while they work through the files of one segment."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tok_assets.sources.columns import columns_of_records
from tok_assets.sources.documents import Batch
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.settings import ReadSettings


class Slice(NamedTuple):
    """A share of a large file. It counts bytes of text or of a tar, members of a zip, or row groups of Parquet."""

    kind: str  # A format's name, "tar" or "zip".
    start: int
    stop: int
    is_last: bool


@dataclass
class Reading:
    settings: ReadSettings
    report: Callable[[Problem], object]
    is_dataset: bool = False  # In a dataset, the side files inside archives are passed over.
    is_preview: bool = False  # A preview may cut a very long document short.
    may_be_copy: bool = False  # A cluster's worker may read its own copy of the files that were listed.
    fields: tuple[str, ...] = ()  # The fields of a record that go into `Batch.columns`.
    file: str = ""  # The file, or archive member, that is being read.
    encoding: str = "utf-8"  # What that file is decoded from.
    share: Slice | None = None  # The slice of that file, unless all of it is read.
    n_lines: int = 0  # How many lines the slice held. The next slice's numbers start there.
    tally: Counter[str] = field(default_factory=Counter)
    first_members: dict[str, str] = field(default_factory=dict)  # Each archive's first member that is no side file.
    whole_markers: dict[str, bytes | None] = field(default_factory=dict)  # `_whole_marker`'s answers, by extension.

    @property
    def at_start(self) -> bool:
        return self.share is None or self.share.start == 0

    def batch(self, texts: list[bytes], lines: Sequence[int], records: Sequence[Any] = ()) -> Batch:
        """`records` has a dict for each text, if there are fields to store."""
        return Batch(texts, lines, [self.file], columns_of_records(records, self.fields, self.tally) if records else {})

    def refusal(self, cause: str, fix: str, line: int = 0) -> BadInput:
        return BadInput(Problem(self.file, line, cause, fix))

    def reject(self, problem: Problem) -> None:
        """Stop at a bad record or file, or count it and go on."""
        if self.settings.on_error == "fail":
            raise BadInput(problem)
        self.tally["skipped"] += 1
        self.report(problem)

    def reject_record(self, line: int, cause: str, fix: str) -> None:
        self.reject(Problem(self.file, line, cause, fix))

    def pass_over(self, file: str, reason: str, line: int = 0, *, counted_as: str = "") -> None:
        self.tally[counted_as or ("header rows" if line else "passed over")] += 1
        self.report(Problem(file, line, reason))
