"""Runs a job in this process, for the command: recorded in the Dagster home, and with Dagster's log kept quiet."""

import errno
import itertools
import logging
import shutil
from contextlib import nullcontext

import dagster as dg

from tok_assets.defs.abandoned import fail_abandoned_runs
from tok_assets.defs.home import open_instance
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import range_tags, sync_partitions
from tok_assets.defs.sqlite import kept_connections
from tok_assets.defs.step import Writer
from tok_assets.defs.wiring import graph_definitions
from tok_assets.errors import UserError
from tok_assets.graph.run import Run

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def launch(run: Run, job: str, corpora: list[str]) -> dict[str, UserError]:
    """Returns what failed, by corpus or by shared stage. A Dagster run takes one range, so there may be several."""
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)  # It logs a traceback for a Ctrl-C.
    names, failures = Names(), dict[str, UserError]()
    try:
        with kept_connections(), open_instance(run.settings) as instance:
            fail_abandoned_runs(instance)
            sync_partitions(instance, names, list(run.sources))
            keys = instance.get_dynamic_partitions(names.partitions)
            ranges = [list(some) for is_wanted, some in itertools.groupby(keys, corpora.__contains__) if is_wanted]
            partitioned = [names.asset(stage.name) for stage in run.stages.values() if stage.is_partitioned]
            for some in ranges:
                writer = Writer(names, lambda: nullcontext(run))
                graph = graph_definitions(lambda: run.settings, names, writer, lambda: list(run.sources))
                selection = None if some is ranges[-1] else partitioned  # The exports wait for the last range.
                try:
                    graph.resolve_job_def(job).execute_in_process(
                        _QUIET, instance=instance, tags=range_tags(some), asset_selection=selection
                    )
                except dg.Failure:
                    if not writer.failures:
                        raise
                    failures |= writer.failures
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except Exception as error:
        raise _plain(error, run) from None
    return failures


def _plain(error: Exception, run: Run) -> BaseException:
    """The user's error inside Dagster's wrapping, if there is one."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, UserError):
        cause = cause.__cause__
    if cause is None and shutil.disk_usage(run.store.root).free < 1 << 20:
        return run.store.explain(OSError(errno.ENOSPC, ""))  # Dagster's own database ran into it first.
    return cause or error
