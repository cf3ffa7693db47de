"""What a format's writer is given."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tok_assets.exports.batch import Batch
from tok_assets.exports.folder import NewExport, StoredExport
from tok_assets.exports.report import Written
from tok_assets.exports.settings import ExportOptions
from tok_assets.exports.split import Split
from tok_assets.hdf5.layout import Int64s


@dataclass(frozen=True)
class Job:
    """One split, to be written in one format. The same job must give the same bytes, which `verify` relies on."""

    split: Split
    folder: NewExport | StoredExport
    options: ExportOptions
    workers: int | None  # How many workers decode ids. None takes every core.
    notify: Callable[[str], None]  # Adds a sentence to the report, once.

    def shards(self) -> Iterator[tuple[str, Iterator[Batch]]]:
        """The stem of each file's name, and its documents."""
        shard_tokens = self.options.shard_tokens
        for number, batches in enumerate(self.split.shards(shard_tokens)):
            yield self.numbered(number) if shard_tokens else self.split.name, batches

    def numbered(self, number: int) -> str:
        return f"{self.split.name}_{number:06d}"

    def write_ids(
        self, name: str, batches: Iterable[Batch], index: Callable[[Int64s], object] | None = None
    ) -> Written:
        """Write bare ids with the separator after each document. `index` gets each batch's borders in the file."""
        n_docs = n_tokens = 0
        with self.folder.create(name) as data:
            for batch in batches:
                n_docs += len(batch)
                if index:
                    index(n_tokens + batch.borders)
                for ids in batch.stream():
                    data.write(ids if n_tokens else ids[1:])  # The stream's first separator moves to the end.
                    n_tokens += len(ids)
            data.write(np.array([self.split.file.separator], ids.dtype))
        return Written(name, n_docs, n_tokens)
