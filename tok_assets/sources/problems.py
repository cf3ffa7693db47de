"""What could not be read, and what was left out: each with its file, line and reason."""

import msgspec

from tok_assets.errors import UserError


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a corpus's report. If it has no `fix`, it is no fault, but something that a rule passed over."""

    file: str
    line: int  # Lines count from 1, and 0 means the whole file. In a binary format it is the row or record.
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.cause}. {self.fix}".rstrip()


class BadInput(UserError):
    """A fault that ends the reading of the file that its problem names."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem
