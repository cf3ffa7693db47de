"""What an export holds, for people. It is stored in the folder's manifest."""

from collections.abc import Sequence
from dataclasses import dataclass

MOST_LISTED_FILES = 20


@dataclass(frozen=True)
class Written:
    """One data file. Its index and metadata files, if the format has any, lie beside it."""

    name: str
    n_docs: int
    n_tokens: int


@dataclass(frozen=True)
class Taken:
    """What one corpus gives to one split. Repeats, separators and start tokens are counted."""

    split: str
    corpus: str
    n_docs: int
    n_tokens: int
    epochs: float


@dataclass(frozen=True)
class Report:
    files: tuple[Written, ...] = ()
    corpora: tuple[Taken, ...] = ()
    notices: tuple[str, ...] = ()

    @property
    def n_tokens(self) -> int:
        return sum(file.n_tokens for file in self.files)

    def lines(self) -> list[str]:
        """A table of the corpora, a table of the files, and the notices."""
        totals = dict.fromkeys((row.split for row in self.corpora), 0)
        corpora = [["split", "corpus", "documents", "tokens", "share", "epochs"]]
        for row in self.corpora:
            totals[row.split] += row.n_tokens
        for row in self.corpora:
            share = f"{row.n_tokens / totals[row.split]:.1%}"
            corpora.append([row.split, row.corpus, f"{row.n_docs:,}", f"{row.n_tokens:,}", share, f"{row.epochs:.3g}"])
        files = [[file.name, f"{file.n_docs:,}", f"{file.n_tokens:,}"] for file in self.files]
        if (n_more := len(files) - MOST_LISTED_FILES) > 1:
            files[MOST_LISTED_FILES // 2 : -MOST_LISTED_FILES // 2] = [[f"({n_more:,} more)", "", ""]]
        lines = [*columns(corpora, (2, 3, 4, 5)), "", *columns([["file", "documents", "tokens"], *files], (1, 2))]
        return [*lines, "", *self.notices] if self.notices else lines


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Rows in columns, never cut or wrapped, so that paths can be copied. `right` numbers the numeric columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([(str.rjust if at in right else str.ljust)(row[at], n) for at, n in enumerate(widths)] for row in rows)
    return ["  ".join(row).rstrip() for row in cells]
