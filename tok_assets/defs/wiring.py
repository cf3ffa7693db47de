"""Puts the assets, the jobs, the automation and the resources together."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from tok_assets.defs.assets import make_assets, make_source
from tok_assets.defs.automation import make_schedule, make_sensor
from tok_assets.defs.history import observe_sources
from tok_assets.defs.io_manager import BuildFolderIOManager
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import corpus_partitions
from tok_assets.defs.step import Writer
from tok_assets.errors import UserError
from tok_assets.graph.table import new_run, stages_of
from tok_assets.settings import LoadSettings, Settings, find_settings_file, load_settings
from tok_assets.sources.discovery import Source


def dagster_definitions(config: str | Path | None = None, *, prefix: str = "") -> dg.Definitions:
    """Everything, to load as it is or to pass to `Definitions.merge`. Each run reads the settings anew.

    A `prefix` goes before every asset key and name, so that several projects can be merged.
    """
    file, folder, names = find_settings_file(config), Path.cwd(), Names(prefix)

    def load() -> Settings:
        return load_settings(file) if file else Settings(folder)

    def list_sources() -> dict[str, Source]:
        with new_run(load()) as run:
            return run.sources

    @dg.resource(description="The build folder, and the workers that write to it.")
    def writer() -> Iterator[Writer]:
        with closing(Writer(names, lambda: new_run(load()))) as opened:
            yield opened

    # A code server loads the definitions in order to show them, and a run's process in order to carry on.
    if os.environ.get("DAGSTER_HOME") and DefinitionsLoadContext.get().load_type == DefinitionsLoadType.INITIALIZATION:
        with suppress(UserError), dg.DagsterInstance.get() as instance:  # The sensor and any run report the error.
            observe_sources(instance, names, list_sources())

    settings = load()
    graph = graph_definitions(load, names, writer, lambda: list(list_sources()))
    build, refresh = graph.jobs or ()
    schedules = [make_schedule(settings, load, names, refresh)] if settings.refresh.cron else []
    sensor = make_sensor(settings, load, names, [build, refresh])
    return dg.Definitions.merge(graph, dg.Definitions(sensors=[sensor], schedules=schedules))


def graph_definitions(
    load: LoadSettings, names: Names, writer: Any, find_corpora: Callable[[], list[str]]
) -> dg.Definitions:
    settings, partitions = load(), corpus_partitions(names, find_corpora)
    assets = make_assets(settings, names, partitions)
    fits = {names.asset(stage.name) for stage in stages_of(settings) if stage.is_fit}

    def job(name: str, selection: list[dg.AssetsDefinition], description: str) -> Any:
        options: dict[str, Any] = {"tags": names.writes_tag, "executor_def": dg.in_process_executor}
        return dg.define_asset_job(names(name), selection, description=description, **options)

    jobs = [
        job("build", assets, "Everything, as a clean build of today's inputs would give it. Ids can change."),
        job(
            "refresh",
            [asset for asset in assets if asset.key not in fits],
            "Brings corpora up to date with the stored tokenizer and rank map. Ids keep their meaning.",
        ),
    ]
    resources = {names.writer: writer, names.io_manager: BuildFolderIOManager(load)}
    return dg.Definitions([make_source(load, names, partitions), *assets], jobs=jobs, resources=resources)
