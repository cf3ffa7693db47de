"""Runs whose process was killed. Dagster would count them as running for ever, and queue all others behind them."""

import socket
from contextlib import suppress

import dagster as dg
import psutil

PROCESS_TAG = "tok-assets/process"
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_CLOCK_SLACK_SECONDS = 60  # A process's start time moves when the clock is set.


def process_tag() -> dict[str, str]:
    process = psutil.Process()
    return {PROCESS_TAG: f"{process.pid} {process.create_time():.0f} {socket.gethostname()}"}


def fail_abandoned_runs(instance: dg.DagsterInstance) -> bool:
    """Returns whether there was one."""
    tagged = (run for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)) if PROCESS_TAG in run.tags)
    abandoned = [run for run in tagged if _has_ended(*run.tags[PROCESS_TAG].split(" ", 2))]
    for run in abandoned:
        instance.report_run_failed(run, "Its process was killed. Earlier outputs are whole, and the next run resumes.")
    return bool(abandoned)


def _has_ended(pid: str, started: str, host: str) -> bool:
    if host != socket.gethostname():
        return False
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        is_another = abs(process.create_time() - float(started)) > _CLOCK_SLACK_SECONDS
        return is_another or process.status() == psutil.STATUS_ZOMBIE
    return True
