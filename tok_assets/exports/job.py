"""What a format's writer is given, and what it hands back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tok_assets.exports.folder import ExportFolder
from tok_assets.exports.selection import Batch, Selection
from tok_assets.exports.settings import ExportOptions
from tok_assets.hdf5.layout import Int64s
from tok_assets.training.ranges import offsets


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

    def shards(self) -> Iterator[tuple[str, Iterator[Batch]]]:
        """The stem of each file's name, and its documents."""
        shard_tokens = self.options.shard_tokens
        for number, batches in enumerate(self.selection.shards(shard_tokens)):
            yield self.numbered(number) if shard_tokens else self.selection.name, batches

    def numbered(self, number: int) -> str:
        return f"{self.selection.name}_{number:06d}"

    def write_ids(self, name: str, batches: Iterable[Batch], index: Callable[[Int64s], object] = len) -> Written:
        """Write bare ids with the separator after each document, and give `index` the borders in each batch."""
        n_docs = n_tokens = 0
        with self.folder.create(name) as data:
            for batch in batches:
                n_docs += len(batch)
                index(n_tokens + offsets(batch.sizes))
                for ids in batch.stream():
                    data.write(ids if n_tokens else ids[1:])  # The stream's first separator moves to the end.
                    n_tokens += len(ids)
            data.write(np.array([self.selection.file.separator], ids.dtype))
        return Written(data.path, n_docs, n_tokens)
