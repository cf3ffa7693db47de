"""What a format's writer is given, and what it hands back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tok_assets.exports.folder import ExportFolder
from tok_assets.exports.selection import Block, Selection
from tok_assets.exports.settings import ExportOptions


@dataclass(frozen=True)
class Written:
    """One data file. Its index and metadata files, if the format has any, lie beside it."""

    path: Path
    n_docs: int
    n_tokens: int


@dataclass(frozen=True)
class Job:
    """One split, to be written in one format."""

    selection: Selection
    folder: ExportFolder
    options: ExportOptions
    workers: int | None  # For decoding. None takes every core.

    def shards(self) -> Iterator[tuple[str, Iterator[Block]]]:
        """The stem of each file's name, and its documents."""
        shard_tokens = self.options.shard_tokens
        for number, blocks in enumerate(self.selection.shards(shard_tokens)):
            yield self.numbered(number) if shard_tokens else self.selection.name, blocks

    def numbered(self, number: int) -> str:
        return f"{self.selection.name}_{number:06d}"
