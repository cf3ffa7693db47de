"""Runs whose process was killed. Dagster would count them as running for ever, and queue all others behind them."""

import socket
from contextlib import suppress

import dagster as dg
import psutil

PROCESS_TAG = "tok-assets/run-process"  # The run's id is in it too, since a retried run inherits the tags.
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_CLOCK_SLACK_SECONDS = 60  # A process's start time moves when the clock is set.


def tag_with_process(instance: dg.DagsterInstance, run_id: str) -> None:
    """Note the process that started the run. Where each step has a process of its own, that is this one's parent."""
    started = instance.all_logs(run_id, of_type=dg.DagsterEventType.RUN_START)
    pids = {entry.dagster_event.pid for entry in started if entry.dagster_event}
    for process in (psutil.Process(), *psutil.Process().parents()):
        if process.pid in pids:
            place = f"{process.pid} {process.create_time():.0f} {socket.gethostname()}"
            instance.add_run_tags(run_id, {PROCESS_TAG: f"{run_id} {place}"})


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        run_id, *place = run.tags.get(PROCESS_TAG, "").split(" ", 3)
        if run_id == run.run_id and _has_ended(*place):
            instance.report_run_failed(
                run, "Its process was killed. Earlier outputs are whole, and the next run resumes."
            )


def _has_ended(pid: str, started: str, host: str) -> bool:
    if host != socket.gethostname():
        return False
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        is_another = abs(process.create_time() - float(started)) > _CLOCK_SLACK_SECONDS
        return is_another or process.status() == psutil.STATUS_ZOMBIE
    return True
