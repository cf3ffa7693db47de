"""The Dagster side. assets.py makes an asset of each stage, and step.py says what happens when one runs."""

import os
import warnings

os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
# Some features in use here are marked as beta or preview. The version is bounded, so users need not hear of it.
_FEATURES = "backfill_policy|multi_observable_source_asset|partitions_def on an AssetCheckSpec"
warnings.filterwarnings("ignore", f".*({_FEATURES}).* is currently in (beta|preview)")
# Where an event loop is running, as in a notebook, Dagster skips a clean-up that it does not need.
warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens' was never awaited")
