"""Puts assets, jobs, automation and resources together."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from tok_assets.orchestration.abandoned import process_tag
from tok_assets.orchestration.assets import make_assets
from tok_assets.orchestration.automation import make_schedule, make_sensor
from tok_assets.orchestration.io_managers import RUN, io_managers
from tok_assets.orchestration.jobs import WRITES_TAG, make_jobs
from tok_assets.orchestration.partitions import corpus_partitions
from tok_assets.orchestration.steps import as_failure
from tok_assets.run import Run
from tok_assets.settings import Settings, find_settings_file, load_settings
from tok_assets.sources.discovery import discover


def dagster_definitions(config: str | Path | None = None) -> dg.Definitions:
    """Everything, to load as it is or to pass to `Definitions.merge`. Each run reads the settings anew."""
    file, folder = find_settings_file(config), Path.cwd()

    def load() -> Settings:
        return load_settings(file) if file else Settings(folder)

    @dg.resource(description="The build folder, and the workers that write to it.")
    def open_run(context: dg.InitResourceContext) -> Iterator[Run]:
        with as_failure():
            settings = load()
        launched = context.run
        if launched and context.instance and WRITES_TAG.keys() <= launched.tags.keys():  # Our jobs run in one process.
            context.instance.add_run_tags(launched.run_id, process_tag())
        with Run(settings, keeps_ids=bool(launched and launched.job_name == "refresh")) as run:
            yield run

    settings = load()
    graph = graph_definitions(settings, open_run, lambda: list(discover(load().sources)))
    jobs: list[Any] = list(graph.jobs or [])
    (refresh,) = (job for job in jobs if job.name == "refresh")
    schedules = [make_schedule(settings, load, refresh)] if settings.refresh.cron else []
    return dg.Definitions.merge(graph, dg.Definitions(sensors=[make_sensor(settings, load, jobs)], schedules=schedules))


def graph_definitions(
    settings: Settings, run: dg.ResourceDefinition, find_names: Callable[[], list[str]]
) -> dg.Definitions:
    assets = make_assets(settings, corpus_partitions(find_names))
    return dg.Definitions(assets=assets, jobs=make_jobs(assets), resources={RUN: run, **io_managers()})
