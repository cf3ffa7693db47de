"""What the stages that write one HDF5 file share."""

from contextlib import suppress
from pathlib import Path

from tok_assets.errors import Damaged
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Stage
from tok_assets.graph.store import Store
from tok_assets.hdf5.file import ArrayFile


class ArrayStage(Stage[ArrayFile]):
    def publish(self, run: Run, name: str, draft: ArrayFile) -> ArrayFile:
        run.store.publish_file(draft.path, path := self.path(run.store, name))
        return draft.published_at(path)

    def load(self, store: Store, name: str) -> ArrayFile | None:
        if (path := self.path(store, name)).exists() and not store.is_marked_damaged(path):
            with suppress(Damaged):
                return ArrayFile.open(path)
        return None

    def path(self, store: Store, name: str) -> Path:
        return store.root / (f"{self.name}/{name}.h5" if name else f"{self.name}.h5")
