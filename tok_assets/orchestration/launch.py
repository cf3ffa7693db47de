"""Runs a job in this process, for the command: recorded in the Dagster home, and with Dagster's log kept quiet."""

import logging
import shutil
from contextlib import ExitStack
from typing import Self

import dagster as dg

from tok_assets.errors import UserError
from tok_assets.orchestration.abandoned import fail_abandoned_runs, process_tag
from tok_assets.orchestration.home import open_instance
from tok_assets.orchestration.jobs import range_tags
from tok_assets.orchestration.partitions import sync_partitions
from tok_assets.orchestration.sqlite import kept_connections
from tok_assets.orchestration.wiring import graph_definitions
from tok_assets.run import Run, disk_full

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Launcher:
    def __init__(self, run: Run) -> None:
        logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)  # It logs a traceback for a Ctrl-C.
        self._run, self._opened = run, ExitStack()
        resource = dg.ResourceDefinition.hardcoded_resource(run)
        self._definitions = graph_definitions(run.settings, resource, lambda: list(run.sources))

    def __enter__(self) -> Self:
        try:
            self._opened.enter_context(kept_connections())
            self._instance = self._opened.enter_context(open_instance(self._run.settings))
            sync_partitions(self._instance, list(self._run.sources))
            fail_abandoned_runs(self._instance)
        except Exception as error:
            self._opened.close()
            raise self._plain(error) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def execute(self, job: str, names: list[str]) -> None:
        """`names` are consecutive corpora."""
        try:
            definition = self._definitions.resolve_job_def(job)
            tags = range_tags(names) | process_tag()
            definition.execute_in_process(run_config=_QUIET, instance=self._instance, tags=tags)
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except Exception as error:
            raise self._plain(error) from None

    def _plain(self, error: Exception) -> BaseException:
        """The user's error inside Dagster's wrapping, if there is one."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, UserError):
            cause = cause.__cause__
        if cause is None and shutil.disk_usage(self._run.store.root).free < 1 << 20:
            return disk_full(self._run.store)  # Dagster's own database ran into it first.
        return cause or error
