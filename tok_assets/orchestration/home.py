"""The Dagster home that the command and the UI share."""

import os
from importlib import resources
from pathlib import Path

import dagster as dg

from tok_assets.runtime.files import atomic
from tok_assets.settings import Settings

# Capturing a step's output would take the terminal away from the progress bar.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def dagster_home(settings: Settings) -> Path:
    """DAGSTER_HOME, or else a folder inside the build folder."""
    named = os.environ.get("DAGSTER_HOME")
    home = Path(named).expanduser().absolute() if named else settings.build_folder / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    if not named and not (home / "dagster.yaml").exists():
        with atomic(home / "dagster.yaml") as temporary:
            temporary.write_bytes((resources.files("tok_assets") / "templates" / "dagster.yaml").read_bytes())
    return home


def open_instance(settings: Settings) -> dg.DagsterInstance:
    overrides = {"compute_logs": _NO_CAPTURE, "telemetry": {"enabled": False}}
    return dg.DagsterInstance.local_temp(str(dagster_home(settings)), overrides=overrides)
