"""What we tell Dagster of sources, outputs and checks.

Left to itself, Dagster gives all partitions of a run one data version and one result for each check. So the events
are made here, one for each partition, with the tags from which Dagster works out what is unsynced.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions import data_version as provenance
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from tok_assets.defs.names import Names
from tok_assets.defs.partitions import PARTITION_TAG, RANGE_TAGS, sync_partitions
from tok_assets.errors import printable
from tok_assets.graph.pictures import Picture
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Markdown, Output, Stage
from tok_assets.sources.discovery import Source

SOURCE = "source"
OWN_EVENTS = {"__source_asset_observation__": True}  # As an output's metadata, this stops Dagster's own events for it.

_OBSERVED, _MATERIALIZED = dg.DagsterEventType.ASSET_OBSERVATION, dg.DagsterEventType.ASSET_MATERIALIZATION


def inputs_of(stage: Stage[Any]) -> tuple[str, ...]:
    return (SOURCE,) if stage.is_partitioned and not stage.inputs else stage.inputs


def observe_sources(instance: dg.DagsterInstance, names: Names, sources: Mapping[str, Source]) -> None:
    """Bring the partitions up to date, and record each source that has changed since it was last observed."""
    sync_partitions(instance, names, list(sources))
    seen = _versions(instance, key := names.asset(SOURCE), _OBSERVED)
    for name, source in sources.items():
        if seen.get(name) != (version := source.signature):
            facts = {"location": source.location, "files": len(source.files), "bytes": source.n_bytes}
            facts |= {"error": source.error} if source.error else {"role": source.role}
            tags = {provenance.DATA_VERSION_TAG: version}
            instance.report_runless_asset_event(dg.AssetObservation(key, None, _metadata(facts), name, tags))


class History:
    """The record of one run. Making it observes the sources, as that run has listed them."""

    def __init__(self, instance: dg.DagsterInstance, names: Names, run: Run) -> None:
        self._instance, self._names, self.run = instance, names, run
        observe_sources(instance, names, run.sources)
        # The latest event of each asset. Dagster calls an output unsynced if an input's version changes after it.
        self._latest = {SOURCE: _storage_id(instance.fetch_observations(names.asset(SOURCE), limit=1))}

    def corpora_in(self, tags: Mapping[str, str]) -> list[str]:
        """The corpora that a run's tags name. A range may still hold one whose source has just gone."""
        if PARTITION_TAG in tags or RANGE_TAGS[0] not in tags:
            return [tags[PARTITION_TAG]] if PARTITION_TAG in tags else []
        keys = self._instance.get_dynamic_partitions(self._names.partitions)
        first, last = (keys.index(tags[tag]) for tag in RANGE_TAGS)
        return sorted(key for key in keys[first : last + 1] if key in self.run.sources)

    def materialization(self, output: Output[Any], *, is_last: bool) -> dg.AssetMaterialization:
        """`is_last` says that the run has no more outputs of this stage."""
        run, stage, name = self.run, output.stage, output.name
        value = run.stored(stage.name, name)
        facts = {"path": stage.path(run.store, name), "fingerprint": stage.version(value)}
        facts |= stage.facts(run, name, value)
        facts["share reused"] = round(output.reused_share, 3)
        if output.is_draft and name and (corpus := run.stored("corpus", name)):
            facts["MB of text per second"] = round(corpus.n_bytes / 1e6 / output.seconds, 1)
        facts |= stage.totals(run) if is_last else {}
        tags = {
            provenance.DATA_VERSION_TAG: stage.version(value),
            provenance.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
            provenance.CODE_VERSION_TAG: stage.settings_version(),
        }
        for upstream in inputs_of(stage):
            key = self._names.asset(upstream)
            if upstream not in self._latest:
                self._latest[upstream] = _storage_id(self._instance.fetch_materializations(key, limit=1))
            tags[provenance.get_input_event_pointer_tag(key)] = str(self._latest[upstream])
            tags[provenance.get_input_data_version_tag(key)] = self._version_of(upstream, name)
        self._latest.pop(stage.name, None)
        description = None if output.is_draft else "It was current already."
        return dg.AssetMaterialization(self._names.asset(stage.name), description, _metadata(facts), name or None, tags)

    def _version_of(self, upstream: str, name: str) -> str:
        """Dagster compares this for a shared input. For a partitioned one it only shows it."""
        if upstream == SOURCE:
            return self.run.source(name).signature
        stage = self.run.stages[upstream]
        if stage.is_partitioned and name == SHARED:
            return "several"
        stored = self.run.stored(upstream, name if stage.is_partitioned else SHARED)
        return stage.version(stored) if stored else "several"

    def check_evaluations(self, outputs: list[tuple[Run, Output[Any]]]) -> Iterator[dg.AssetCheckEvaluation]:
        targets: dict[str, dict[str, Target]] = {}
        for run, output in outputs:
            stage, key = output.stage, self._names.asset(output.stage.name)
            if stage.name not in targets:
                records = self._instance.fetch_materializations(key, limit=len(run.sources)).records[::-1]
                targets[stage.name] = {
                    each.partition_key or "": Target(
                        storage_id=each.storage_id, run_id=each.run_id, timestamp=each.timestamp
                    )
                    for each in records
                }
            for check in stage.checks:
                if (fault := run.fault(output, check)) and not check.is_blocking:
                    run.progress.notice(f"warning: {output.name or stage.name}: {fault}")
                yield dg.AssetCheckEvaluation(
                    asset_key=key,
                    check_name=check.name,
                    passed=not fault,
                    metadata=_metadata({"fault": fault} if fault else {}),
                    target_materialization_data=targets[stage.name].get(output.name),
                    severity=dg.AssetCheckSeverity.ERROR if check.is_blocking else dg.AssetCheckSeverity.WARN,
                    blocking=check.is_blocking,
                    partition=output.name or None,
                )

    def shows_as_current(self, stage: Stage[Any], stored: object) -> bool:
        """Whether Dagster shows this version of a shared output as materialized, and as neither failed nor unsynced."""
        records = self._instance.get_asset_records([self._names.asset(stage.name)])
        entry = next((each.asset_entry for each in records), None)
        if not entry or not (event := entry.last_materialization) or entry.last_run_id != event.run_id:
            return False
        made_from = provenance.extract_data_provenance_from_entry(event)
        if not made_from or made_from.code_version != stage.settings_version():
            return False
        return (event.tags or {}).get(provenance.DATA_VERSION_TAG) == stage.version(stored) and all(
            _versions(self._instance, key, _MATERIALIZED, until=pointer or 0)
            == _versions(self._instance, key, _MATERIALIZED)
            for key, pointer in made_from.input_storage_ids.items()
        )


def _versions(
    instance: dg.DagsterInstance, key: dg.AssetKey, event: dg.DagsterEventType, until: int | None = None
) -> dict[str, str]:
    """The data version of each partition, now or as of the event numbered `until`."""
    tag, before = provenance.DATA_VERSION_TAG, None if until is None else until + 1
    latest = instance.event_log_storage.get_latest_tags_by_partition(key, event, [tag], before_cursor=before)
    return {name: tags[tag] for name, tags in latest.items()}


def _storage_id(latest: dg.EventRecordsResult) -> int | str:
    return latest.records[0].storage_id if latest.records else provenance.NULL_EVENT_POINTER


def _metadata(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Text from a corpus goes in as plain text, never as Markdown."""

    def value_of(fact: Any) -> Any:
        if isinstance(fact, Picture):
            return dg.MetadataValue.md(f"![{fact.title}]({fact.url})")
        if isinstance(fact, Markdown):
            return dg.MetadataValue.md(str(fact))
        if isinstance(fact, str):
            return dg.MetadataValue.text(printable(fact))
        return dg.MetadataValue.path(fact) if isinstance(fact, Path) else fact

    return {key: value_of(fact) for key, fact in facts.items()}
