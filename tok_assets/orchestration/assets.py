"""The graph.

    corpus[p] ──► tokenizer ──► tokens[p] ──► counts[p] ──► rank_map ──► adaptive[p]
        └─────────────────────────▲   └─────────────────────────────────────▲

An asset returns what is to be stored, mostly as a plan; its IO manager does the storing. One run can
cover several partitions, so partitioned values are dicts by corpus name. The command runs the same
stages ahead, in `pipeline.build`, so a new asset belongs there too.
"""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from tok_assets import fits, pipeline, stages
from tok_assets.corpus.model import Corpus
from tok_assets.hdf5.file import ArrayFile
from tok_assets.orchestration.io_managers import CORPUS_IO, EXPORT_IO, HDF5_IO, TOKENIZER_IO
from tok_assets.orchestration.steps import Event, check_specs, step, stored
from tok_assets.run import Run
from tok_assets.settings import Settings
from tok_assets.tokenizer.model import Tokenizer

Context = dg.AssetExecutionContext
Core = dg.ResourceParam[Run]


def make_assets(settings: Settings, partitions: dg.PartitionsDefinition) -> list[dg.AssetsDefinition]:
    """The settings shape the graph: only a trained tokenizer depends on the corpora, and adaptive ids are optional."""

    def asset(name: str, *, is_partitioned: bool, **options: Any) -> Callable[[Any], dg.AssetsDefinition]:
        define = dg.asset(
            name=name,
            group_name="tok_assets",
            partitions_def=partitions if is_partitioned else None,
            backfill_policy=dg.BackfillPolicy.single_run(),
            check_specs=check_specs(name),
            **options,
        )
        return lambda function: define(step(function))

    @asset("corpus", is_partitioned=True, io_manager_key=CORPUS_IO, kinds={"python", "text"})
    def corpus(context: Context, tok_assets: Core) -> Iterator[Event]:
        """A source's documents in order, and where each came from."""
        corpora = tok_assets.each(lambda name: stages.read(tok_assets, [name])[0], sorted(context.partition_keys))
        yield stored(corpora)

    trained_on = ["corpus"] if settings.tokenizer.train else []

    @asset(
        "tokenizer", is_partitioned=False, io_manager_key=TOKENIZER_IO, kinds={"huggingface", "json"}, deps=trained_on
    )
    def tokenizer(context: Context, tok_assets: Core) -> Iterator[Event]:
        """The tokenizer that all corpora share, loaded or trained. Materializing it can change ids."""
        fit = fits.fit_tokenizer(tok_assets)
        yield dg.Output(fit, data_version=dg.DataVersion(fit.tokenizer.fingerprint))

    @asset("tokens", is_partitioned=True, io_manager_key=HDF5_IO, kinds={"numpy", "hdf5"})
    def tokens(context: Context, tok_assets: Core, corpus: dict[str, Corpus], tokenizer: Tokenizer) -> Iterator[Event]:
        """The packed ids, with a separator before each document, and the position of each."""
        yield stored({name: stages.plan_tokens(tok_assets, corpus[name], tokenizer) for name in corpus})

    @asset("counts", is_partitioned=True, io_manager_key=HDF5_IO, kinds={"numpy", "hdf5"})
    def counts(context: Context, tok_assets: Core, tokens: dict[str, ArrayFile]) -> Iterator[Event]:
        """How often each id occurs."""
        yield stored({name: stages.plan_counts(tok_assets, name, tokens[name]) for name in tokens})

    @asset("rank_map", is_partitioned=False, io_manager_key=HDF5_IO, kinds={"numpy", "hdf5"}, deps=["counts"])
    def rank_map(context: Context, tok_assets: Core) -> Iterator[Event]:
        """Ids by falling count over all training corpora, and the softmax cutoffs. Materializing it can change ids."""
        yield stored({"": fits.fit_rank_map(tok_assets)})

    @asset("adaptive", is_partitioned=True, io_manager_key=HDF5_IO, kinds={"numpy", "hdf5"})
    def adaptive(
        context: Context, tok_assets: Core, tokens: dict[str, ArrayFile], rank_map: ArrayFile
    ) -> Iterator[Event]:
        """The packed arrays with each id replaced by its rank, for an adaptive softmax."""
        yield stored({name: stages.plan_adaptive(tok_assets, name, tokens[name], rank_map) for name in tokens})
        # The drift check needs today's counts, and without `rank_map` a job may come to `counts` after this step.
        for name in tokens:
            stages.save_checked(tok_assets, [stages.plan_counts(tok_assets, name, tokens[name])])

    def export(format: str) -> dg.AssetsDefinition:
        description = f"All corpora in the {format} format."
        upstream = [pipeline.exported_asset(settings)]

        @asset(
            f"export_{format}",
            is_partitioned=False,
            kinds={"numpy"},
            deps=upstream,
            description=description,
            io_manager_key=EXPORT_IO,
        )
        def exported(context: Context, tok_assets: Core) -> Iterator[Event]:
            files = pipeline.export_inputs(tok_assets)
            version = pipeline.export_fingerprint(format, files, tok_assets.settings.export)
            yield dg.Output((format, files), data_version=dg.DataVersion(version))

        return exported

    ranked = [rank_map, adaptive] if settings.adaptive.enabled else []
    return [corpus, tokenizer, tokens, counts, *ranked, *map(export, dict.fromkeys(settings.export.formats))]
