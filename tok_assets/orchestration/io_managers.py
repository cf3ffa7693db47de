"""The IO managers: they store what the assets return, and hand lazy readers downstream."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from tok_assets import fits, pipeline, stages
from tok_assets.arrays.plan import Plan
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.hdf5.file import ArrayFile
from tok_assets.orchestration.metadata import metadata_of
from tok_assets.orchestration.steps import as_failure
from tok_assets.run import Run
from tok_assets.store import Fit
from tok_assets.training.reader import TokenFile

RUN = "tok_assets"
CORPUS_IO, TOKENIZER_IO, HDF5_IO, EXPORT_IO = (
    f"tok_assets_{kind}_io" for kind in ("corpus", "tokenizer", "hdf5", "export")
)


class _StoreIOManager(dg.IOManager):
    """Our own assets get a dict by corpus name, under the writer's lock. Other assets take no lock, and
    get one value for one partition, and a dict for several."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def save(self, value: Any) -> None:
        raise NotImplementedError

    def load(self, asset: str, name: str | None, *, is_ours: bool) -> Any:
        raise NotImplementedError

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        asset = context.asset_key.path[-1]
        with as_failure():
            self.save(obj)
        if context.has_asset_partitions:
            for name in obj:
                dg.AssetExecutionContext.get().add_asset_metadata(
                    metadata_of(self.run, asset, name), partition_key=name
                )
        else:
            context.add_output_metadata(metadata_of(self.run, asset, None))

    def load_input(self, context: dg.InputContext) -> Any:
        asset, is_ours = context.asset_key.path[-1], RUN in context.op_def.required_resource_keys
        with as_failure():
            if is_ours:
                self.run.hold()
            if not context.has_asset_partitions:
                return self.load(asset, None, is_ours=is_ours)
            values = {name: self.load(asset, name, is_ours=is_ours) for name in sorted(context.asset_partition_keys)}
        wants_dict = is_ours or len(values) != 1 or context.dagster_type.display_name.lower().startswith("dict")
        return values if wants_dict else next(iter(values.values()))


class CorpusIOManager(_StoreIOManager):
    def save(self, value: Mapping[str, Corpus]) -> None:
        self.run.each(lambda name: stages.save_corpus(self.run, value[name]), value)

    def load(self, asset: str, name: str | None, *, is_ours: bool) -> Corpus:
        return _present(self.run.store.corpus(name or ""), asset, name)


class TokenizerIOManager(_StoreIOManager):
    def save(self, value: Fit) -> None:
        fits.save_tokenizer(self.run, value)

    def load(self, asset: str, name: str | None, *, is_ours: bool) -> Any:
        return fits.kept_tokenizer(self.run) if is_ours else _present(self.run.store.fit(), asset, name).tokenizer


class Hdf5IOManager(_StoreIOManager):
    def save(self, value: Mapping[str, Plan]) -> None:
        self.run.each(lambda name: stages.save_arrays(self.run, [value[name]]), value)

    def load(self, asset: str, name: str | None, *, is_ours: bool) -> ArrayFile | TokenFile:
        if is_ours and asset == "rank_map":
            return fits.kept_rank_map(self.run)
        file = _present(self.run.store.arrays(asset, name), asset, name)
        return TokenFile(file.path) if asset in ("tokens", "adaptive") and not is_ours else file


class ExportIOManager(_StoreIOManager):
    def save(self, value: tuple[str, list[ArrayFile]]) -> None:
        pipeline.save_export(self.run, *value)

    def load(self, asset: str, name: str | None, *, is_ours: bool) -> Any:
        return self.run.store.export_folder(asset.removeprefix("export_"))


def io_managers() -> dict[str, dg.IOManagerDefinition]:
    kinds = {
        CORPUS_IO: CorpusIOManager,
        TOKENIZER_IO: TokenizerIOManager,
        HDF5_IO: Hdf5IOManager,
        EXPORT_IO: ExportIOManager,
    }

    def define(kind: type[_StoreIOManager]) -> dg.IOManagerDefinition:
        return dg.IOManagerDefinition(
            lambda context: kind(getattr(context.resources, RUN)), required_resource_keys={RUN}
        )

    return {key: define(kind) for key, kind in kinds.items()}


def _present(value: Any, asset: str, name: str | None) -> Any:
    if value is None:
        raise UserError(f"`{asset}`{f' of `{name}`' if name else ''} is missing or damaged. Materialize it first.")
    return value
