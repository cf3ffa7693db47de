"""The Dagster side. assets.py has the graph; everything it calls works without Dagster too."""

import os
import warnings

os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
# Two Dagster features in use here are marked as beta. The version is bounded, so users need not hear of it.
warnings.filterwarnings("ignore", "Parameter `(backfill_policy|data_version)` of .* is currently in beta")
