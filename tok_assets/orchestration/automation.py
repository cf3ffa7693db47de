"""The sensor and the schedule. Both ask for one `refresh` run for each corpus that is out of date."""

import json
from collections.abc import Callable, Iterator

import dagster as dg

from tok_assets.errors import UserError, listing
from tok_assets.orchestration.abandoned import UNFINISHED, fail_abandoned_runs
from tok_assets.orchestration.jobs import WRITES_TAG, range_tags
from tok_assets.orchestration.partitions import sync_partitions
from tok_assets.run import Run
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.settings import Settings
from tok_assets.status import Status, status_of


def make_sensor(settings: Settings, load: Callable[[], Settings], jobs: list[dg.JobDefinition]) -> dg.SensorDefinition:
    @dg.sensor(
        name="sources_changed",
        description="Refreshes a corpus once its files have changed and then stood still.",
        jobs=jobs,
        minimum_interval_seconds=settings.refresh.interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        try:
            status, inputs = _look(load(), context.instance)
        except UserError as error:
            yield dg.SkipReason(str(error))
            return
        # Inputs that are as they were one tick ago are no longer being copied. Those already asked for have failed.
        cursor = json.loads(context.cursor or '{"seen": {}, "asked": {}}')
        if fail_abandoned_runs(context.instance):
            cursor["asked"] = {}  # The inputs were not at fault.
        asked = {name: version for name, version in cursor["asked"].items() if inputs.get(name) == version}
        moving = [name for name, version in inputs.items() if cursor["seen"].get(name) != version]
        due = [name for name in inputs if name not in asked and name not in moving]
        is_busy = _is_busy(context.instance)
        if is_busy or (status.needs_first_build and moving):
            due = []
        context.update_cursor(json.dumps({"seen": inputs, "asked": asked | {name: inputs[name] for name in due}}))
        if due:
            yield from _requests(status, due)
        else:
            yield dg.SkipReason("A run is under way." if is_busy else _why_not(status, moving, list(asked)))

    return sensor


def make_schedule(settings: Settings, load: Callable[[], Settings], refresh: dg.JobDefinition) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        status, inputs = _look(load(), context.instance)
        fail_abandoned_runs(context.instance)
        if _is_busy(context.instance):
            yield dg.SkipReason("A run is under way.")
        elif inputs:  # A schedule has one job; on an empty build folder, `refresh` makes the first fit itself.
            yield from (dg.RunRequest(run_key=name, tags=range_tags([name])) for name in inputs)
        else:
            yield dg.SkipReason(_why_not(status, [], []))

    try:
        return dg.ScheduleDefinition(
            name="refresh_by_the_clock",
            job=refresh,
            execution_fn=evaluate,
            cron_schedule=settings.refresh.cron,
            execution_timezone=settings.refresh.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise UserError(
            f'[refresh] cron or timezone is not valid ({error}). Write them like "0 3 * * *" and "Europe/Paris".'
        ) from None


def _look(settings: Settings, instance: dg.DagsterInstance) -> tuple[Status, dict[str, str]]:
    """The status, and a fingerprint of the inputs of each corpus that needs a run."""
    with Run(settings) as run:
        status = status_of(run)
    sync_partitions(instance, list(run.sources))
    # A first fit needs every corpus, so until then a change to any of them may be what lets the others through.
    others = [source.signature for source in run.sources.values()] if status.lacks_a_fit else []
    rules = fingerprint(settings.tokenizer, settings.adaptive, settings.export, settings.compute, others)
    names = status.stale or list(run.sources)[: status.has_stale_exports]  # Any corpus's run renews the exports.
    return status, {
        name: fingerprint(run.sources[name].signature, run.tokens_options(name), rules, status.ids) for name in names
    }


def _is_busy(instance: dg.DagsterInstance) -> bool:
    return instance.get_runs_count(dg.RunsFilter(statuses=UNFINISHED, tags=WRITES_TAG)) > 0


def _requests(status: Status, names: list[str]) -> Iterator[dg.RunRequest]:
    """Partitions go as tags: Dagster validates a `partition_key`, which would list every source for each request."""
    if status.needs_first_build:
        yield dg.RunRequest(job_name="build", tags=range_tags(list(status.corpora)))
    else:
        yield from (dg.RunRequest(job_name="refresh", tags=range_tags([name])) for name in names)


def _why_not(status: Status, moving: list[str], failed: list[str]) -> str:
    notes = {
        "Waiting for the files to stand still": moving,
        "Failed, and waiting for the inputs to change": failed,
        "Removed, with the outputs kept until `tok-assets clean`": status.removed,
    }
    return " ".join(f"{note}: {listing(names)}." for note, names in notes.items() if names) or "Everything is current."
