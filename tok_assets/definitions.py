"""What Dagster loads: `dagster asset materialize -m tok_assets.definitions`, and workspace.yaml."""

import dagster as dg

from tok_assets.defs.wiring import dagster_definitions

# Each step uses every core already; a process for each would cost 2 s a step.
defs = dg.Definitions.merge(dagster_definitions(), dg.Definitions(executor=dg.in_process_executor))
