"""What Dagster shows of a project, worked out by the code that its UI calls."""

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.loader import LoadingContextForTest

from tok_assets import dagster_definitions
from tok_assets.defs.home import open_instance
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import range_tags, sync_partitions
from tok_assets.graph.status import status_of

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Dagster:
    """The project's own Dagster home, with its definitions loaded anew for each call."""

    def __init__(self, project):
        self.project = project
        self.instance = open_instance(project.open_run().settings)

    @property
    def definitions(self):
        return dagster_definitions(self.project.root / "tok-assets.toml")

    def materialize(self, assets, *names):
        """As the UI launches a selection: under no job name of ours."""
        job = self.definitions.resolve_implicit_global_asset_job_def()
        with self.project.open_run() as run:
            sync_partitions(self.instance, Names(), list(run.sources))
        options = {"asset_selection": [*map(dg.AssetKey, assets)], "tags": range_tags(names) if names else None}
        return job.execute_in_process(QUIET, instance=self.instance, raise_on_error=False, **options)

    def observe(self):
        assert self.materialize(["source"]).success

    def states(self):
        """By stage and corpus: green, unsynced, failed or missing."""
        graph, states = self.definitions.resolve_asset_graph(), {}
        resolver = CachingStaleStatusResolver(self.instance, graph, LoadingContextForTest(self.instance))
        names = self.instance.get_dynamic_partitions(Names().partitions)
        for key in graph.materializable_asset_keys:
            if partitions := graph.get(key).partitions_def:
                with partition_loading_context(dynamic_partitions_store=self.instance):
                    known = self.instance.get_status_by_partition(key, names, partitions)
                failed = {name: bool(known[name]) and known[name].value == "FAILED" for name in names}
            else:
                entry = next((record.asset_entry for record in self.instance.get_asset_records([key])), None)
                run = entry and entry.last_run_id and self.instance.get_run_by_id(entry.last_run_id)
                made_by = entry and entry.last_materialization and entry.last_materialization.run_id
                failed = {"": bool(run and run.is_failure and made_by != run.run_id)}
            for name, has_failed in failed.items():
                words = {StaleStatus.FRESH: "green", StaleStatus.STALE: "unsynced", StaleStatus.MISSING: "missing"}
                states[key.path[-1], name] = "failed" if has_failed else words[resolver.get_status(key, name or None)]
        return states

    def not_green(self):
        return {key: state for key, state in self.states().items() if state != "green"}

    def checks(self, asset, check):
        """The check's result by partition, where it is for the latest materialization."""
        key = dg.AssetCheckKey(dg.AssetKey(asset), check)
        infos = self.instance.event_log_storage.get_asset_check_partition_info([key])
        return {info.partition_key: info.latest_execution_status.value for info in infos if info.is_current}

    def disagreements(self):
        """The outputs that `status` calls stale and Dagster shows no sign of, or the other way round.

        Dagster marks only the first asset after a change, so a mark before a stale output counts for it.
        """
        states = self.states()
        with self.project.open_run() as run:
            status, stages = status_of(run), run.stages

        def is_marked(stage, name):
            inputs = [
                (each, other) for each, other in states if each in stages[stage].inputs and not stages[each].is_fit
            ]
            before = [
                (each, other) for each, other in inputs if not name or other in ("", name) or status.reason(each, other)
            ]
            return states[stage, name] != "green" or any(is_marked(*each) for each in before)

        return {
            key: (state, status.reason(*key))
            for key, state in states.items()
            if (not is_marked(*key) if status.reason(*key) else state != "green")
        }
