"""An asset for each row of the table of stages, and before them the observed `source`."""

import inspect
import zlib
from collections.abc import Iterator
from typing import Any

import dagster as dg

from tok_assets.defs.history import OWN_EVENTS, SOURCE, inputs_of, observe_sources
from tok_assets.defs.names import Names
from tok_assets.defs.step import Step, as_failure
from tok_assets.graph.stage import Stage
from tok_assets.graph.table import new_run, stages_of
from tok_assets.settings import LoadSettings, Settings


def make_assets(settings: Settings, names: Names, partitions: dg.PartitionsDefinition) -> list[dg.AssetsDefinition]:
    # Our steps go before a team's, in the table's order and one project after the other, so that each project's lock
    # is taken once and is free again when the team's assets start.
    first_priority = (zlib.crc32(names.prefix.encode()) + 1) << 8
    stages = (stage for stage in stages_of(settings) if stage.is_enabled)
    return [
        _asset(stage, names, partitions if stage.is_partitioned else None, first_priority - at)
        for at, stage in enumerate(stages)
    ]


def _asset(stage: Stage[Any], names: Names, partitions: Any, priority: int) -> dg.AssetsDefinition:
    key = names.asset(stage.name)
    checks = [
        dg.AssetCheckSpec(
            check.name,
            asset=key,
            blocking=check.is_blocking,
            description=check.find_fault.__doc__,
            partitions_def=partitions,
        )
        for check in stage.checks
    ]

    @dg.asset(
        key=key,
        description=inspect.getdoc(stage),
        deps=[names.asset(upstream) for upstream in inputs_of(stage)],
        partitions_def=partitions,
        backfill_policy=dg.BackfillPolicy.single_run(),
        check_specs=checks,
        code_version=stage.settings_version(),
        group_name=names("tok_assets"),
        kinds=set(stage.kinds),
        op_tags={"dagster/priority": priority},
        output_required=False,  # Once a step has failed, the later ones do nothing.
        io_manager_key=names.io_manager,
        required_resource_keys={names.writer},
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from Step(context, getattr(context.resources, names.writer), stage.name).events(checks)

    return asset


def make_source(load: LoadSettings, names: Names, partitions: dg.PartitionsDefinition) -> dg.AssetsDefinition:
    description = (
        "A corpus's files, as last listed. Observing lists them again, and adds a partition for each new corpus."
    )
    spec = dg.AssetSpec(names.asset(SOURCE), description=description, group_name=names("tok_assets"), kinds={"file"})

    def source(context: dg.AssetExecutionContext) -> Iterator[dg.ObserveResult]:
        with as_failure(), new_run(load()) as run:
            observe_sources(context.instance, names, run.sources)
        yield dg.ObserveResult(metadata=OWN_EVENTS)

    # `dagster asset materialize --select '*'` includes this asset, and takes a range only if all have this policy.
    observed = dg.multi_observable_source_asset(specs=[spec], name=names(SOURCE), partitions_def=partitions)(source)
    return observed.with_attributes(backfill_policy=dg.BackfillPolicy.single_run())
