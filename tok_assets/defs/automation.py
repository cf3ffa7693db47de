"""The sensor and the schedule. Both ask for one `refresh` run for each corpus that is out of date."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import dagster as dg

from tok_assets.defs.abandoned import UNFINISHED, fail_abandoned_runs
from tok_assets.defs.history import observe_sources
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import range_tags
from tok_assets.defs.step import INPUT_FAULT_TAG
from tok_assets.errors import UserError, listing
from tok_assets.graph.status import needing_refresh, removed_corpora, status_of
from tok_assets.graph.table import new_run
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.settings import LoadSettings, Settings
from tok_assets.tokenizer.chat.options import given_template

INPUTS_TAG = "tok-assets/inputs"
MAX_ATTEMPTS = 3  # For the same inputs, when runs end without blaming them.

Tick = Iterator[dg.RunRequest | dg.SkipReason]


class _Look(NamedTuple):
    inputs: dict[str, str]  # For each corpus that needs a run, a fingerprint of all that could change its outcome.
    keys: list[str]  # Every partition, in Dagster's order.
    removed: list[str]
    needs_first_build: bool
    is_busy: bool


def make_sensor(settings: Settings, load: LoadSettings, names: Names, jobs: list[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name=names("sources_changed"),
        description="Refreshes a corpus once its files have changed and then stood still.",
        jobs=jobs,
        minimum_interval_seconds=settings.refresh.interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> Tick:
        look = _look(load(), context.instance, names)
        # The cursor has the inputs of the last tick, and how many runs were asked for with them.
        cursor = json.loads(context.cursor or "{}").get("attempts", {})
        attempts = {inputs: cursor.get(inputs, 0) for inputs in look.inputs.values()}
        moving = [name for name, inputs in look.inputs.items() if inputs not in cursor]
        failed = [name for name, key in look.inputs.items() if _is_hopeless(context.instance, key, attempts[key])]
        due = [name for name in look.inputs if name not in moving and name not in failed]
        if look.is_busy or (look.needs_first_build and (moving or failed)):
            due = []
        for name in due:
            attempts[look.inputs[name]] += 1
        context.update_cursor(json.dumps({"attempts": attempts}))
        if not due:
            yield dg.SkipReason(_why_not(look, moving, failed))
        elif look.needs_first_build:
            yield dg.RunRequest(job_name=names("build"), tags=range_tags(look.keys) | {INPUTS_TAG: look.inputs[due[0]]})
        else:  # Dagster would validate a `partition_key`, which lists every source, so the partition goes as a tag.
            for name in due:
                tags = range_tags([name]) | {INPUTS_TAG: look.inputs[name]}
                yield dg.RunRequest(job_name=names("refresh"), tags=tags)

    return sensor


def make_schedule(settings: Settings, load: LoadSettings, names: Names, refresh: Any) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> Tick:
        look = _look(load(), context.instance, names)
        if look.is_busy or not look.inputs:
            yield dg.SkipReason(_why_not(look, [], []))
        else:  # A schedule has one job. On an empty build folder, `refresh` makes the first fit itself.
            yield from (dg.RunRequest(run_key=name, tags=range_tags([name])) for name in look.inputs)

    try:
        return dg.ScheduleDefinition(
            name=names("refresh_by_the_clock"),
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


def _look(settings: Settings, instance: dg.DagsterInstance, names: Names) -> _Look:
    fail_abandoned_runs(instance)
    is_busy = instance.get_runs_count(dg.RunsFilter(statuses=UNFINISHED, tags=names.writes_tag)) > 0
    with new_run(settings) as run:
        observe_sources(instance, names, run.sources)
        due = {*needing_refresh(run, status_of(run), list(run.sources))}
        for stage in run.stages.values():
            if stage.is_partitioned:  # Dagster may lack the record of an output that is current.
                due |= run.sources.keys() - _materialized(instance, names.asset(stage.name))
        fits = {stage.name: run.stored(stage.name) for stage in run.stages.values() if stage.is_fit}
        versions = {name: source.signature for name, source in run.sources.items()}
        # A first fit needs every corpus, and a held-out corpus can hold others back, so a change there may free them.
        others = [versions[name] for name in versions if None in fits.values() or name not in run.training_corpora]
        ids = [fit and run.stages[name].version(fit) for name, fit in fits.items()]
        shared_settings = ascii(dataclasses.replace(settings, corpus={}))
        rules = fingerprint(names.prefix, shared_settings, ids, others, _template(settings))
        inputs = {name: fingerprint(name, versions[name], rules) for name in sorted(due)}
        keys = list(instance.get_dynamic_partitions(names.partitions))
        return _Look(inputs, keys, removed_corpora(run), run.never_fitted("tokenizer"), is_busy)


def _materialized(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[str]:
    """The partitions whose latest attempt ended in a materialization."""
    failed = instance.event_log_storage.get_latest_asset_partition_materialization_attempts_without_materializations
    return instance.get_materialized_partitions(key) - failed(key).keys()


def _template(settings: Settings) -> str | None:
    """An edit to the chat template's file can cure a failure too."""
    try:
        return given_template(settings.tokenizer, settings.root)
    except UserError:
        return None


def _is_hopeless(instance: dg.DagsterInstance, inputs: str, n_attempts: int) -> bool:
    """A run that was stopped or killed says nothing of its inputs, so it is tried again."""
    latest = instance.get_runs(dg.RunsFilter(tags={INPUTS_TAG: inputs}), limit=1) if n_attempts else []
    return n_attempts >= MAX_ATTEMPTS or any(run.is_failure and INPUT_FAULT_TAG in run.tags for run in latest)


def _why_not(look: _Look, moving: list[str], failed: list[str]) -> str:
    if look.is_busy:
        return "A run is under way."
    notes = {
        "Waiting for the files to stand still": moving,
        "Failed, and waiting for the inputs to change": failed,
        "Removed, with the outputs kept until `tok-assets clean`": look.removed,
    }
    return " ".join(f"{note}: {listing(names)}." for note, names in notes.items() if names) or "Everything is current."
