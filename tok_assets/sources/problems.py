"""What could not be read, and what was left out: each with its file, line and reason."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from tok_assets.errors import UserError
from tok_assets.sources.settings import ReadSettings


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a corpus's report. Without a `fix` it is no fault: something was passed over by rule."""

    file: str
    line: int  # From 1; 0 for the whole file. For Parquet and Arrow, the row.
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.cause}. {self.fix}".rstrip()


class BadInput(UserError):
    """Ends the reading of the file that the problem names."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


@dataclass
class Reading:
    """What the readers share while they work through one task's files."""

    settings: ReadSettings
    report: Callable[[Problem], object]
    is_dataset: bool = False  # Then side files are passed over.
    file: str = ""  # The file, or archive member, being read.
    is_slice: bool = False  # Whether this is one of several tasks for a large file.
    at_start: bool = True  # False in all its slices but the first.
    is_preview: bool = False  # Then a very long document may be cut short.
    n_lines: int = 0  # How many lines the slice held; the next slice's numbers start there.
    tally: Counter[str] = field(default_factory=Counter)
    first_members: dict[str, str] = field(default_factory=dict)  # By archive.
    whole_markers: dict[str, bytes | None] = field(default_factory=dict)  # By extension, for the short cut.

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

    def pass_over(self, file: str, reason: str, line: int = 0) -> None:
        self.tally["header rows" if line else "passed over"] += 1
        self.report(Problem(file, line, reason))
