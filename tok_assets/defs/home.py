"""The Dagster home that the command and the UI share."""

import os
import re
from importlib import resources
from pathlib import Path

import dagster as dg
import yaml

from tok_assets.runtime.files import write_bytes
from tok_assets.settings import Settings, TrialSettings

# Capturing a step's output would take the terminal away from the progress bar.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def dagster_home(settings: Settings) -> Path:
    """DAGSTER_HOME, or else a folder inside the build folder."""
    named = None if isinstance(settings, TrialSettings) else os.environ.get("DAGSTER_HOME")
    home = Path(named).expanduser().absolute() if named else settings.build_folder / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    if not named:
        _add_missing_keys(home / "dagster.yaml")
    return home


def _add_missing_keys(path: Path) -> None:
    """Keys that the file has stay as they are, so that its owner can change them."""
    template = (resources.files("tok_assets") / "templates" / "dagster.yaml").read_text()
    written = path.read_text() if path.exists() else ""
    known = yaml.safe_load(written) or {}
    blocks = filter(None, re.split(r"(?m)^(?=\w)", template))
    if missing := [block for block in blocks if block.partition(":")[0] not in known]:
        write_bytes(path, "\n".join([*written.splitlines(), "".join(missing)]).encode())


def open_instance(settings: Settings) -> dg.DagsterInstance:
    overrides = {"compute_logs": _NO_CAPTURE, "telemetry": {"enabled": False}}
    return dg.DagsterInstance.local_temp(str(dagster_home(settings)), overrides=overrides)
