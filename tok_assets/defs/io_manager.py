"""The IO manager. It alone publishes outputs, and it hands them to a team's own assets."""

from typing import Any

import dagster as dg

from tok_assets.defs.step import Step, as_failure
from tok_assets.graph.stage import SHARED
from tok_assets.graph.table import new_run
from tok_assets.settings import LoadSettings


class BuildFolderIOManager(dg.IOManager):
    def __init__(self, load: LoadSettings) -> None:
        self._load = load

    def handle_output(self, context: dg.OutputContext, obj: Step) -> None:
        """Publish each output as it becomes ready, and record it as its partition's materialization."""
        for output in obj.outputs():
            with obj.noting_failure(output.stage.name, output.name):
                obj.run.publish(output)
                context.log_event(obj.materialization(output))

    def load_input(self, context: dg.InputContext) -> Any:
        """One value for one partition, and a dict by corpus name for several. It takes no lock, and writes nothing."""
        stage = context.asset_key.path[-1]
        names = sorted(context.asset_partition_keys) if context.has_asset_partitions else [SHARED]
        with as_failure(), new_run(self._load()) as run:
            values = {name: run.stages[stage].for_users(run.input(stage, name)) for name in names}
        wants_dict = context.has_asset_partitions and context.dagster_type.display_name.lower().startswith("dict")
        return values if wants_dict or len(names) != 1 else values[names[0]]
