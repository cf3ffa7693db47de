"""What happens when one of our assets runs: which outputs it hands to the IO manager, and what a failure does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import dagster as dg

from tok_assets.defs.abandoned import fail_abandoned_runs, tag_with_process
from tok_assets.defs.history import OWN_EVENTS, History
from tok_assets.defs.names import Names
from tok_assets.errors import UserError, raise_all
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Output
from tok_assets.graph.status import note_unrecorded, status_of
from tok_assets.runtime.progress import as_lines

INPUT_FAULT_TAG = "tok-assets/input-fault"  # On a run that failed with a message that names the cause and the fix.


class Writer:
    """The resource that the steps of one Dagster run share. It holds the build folder from the first to the last."""

    def __init__(self, names: Names, open_run: Callable[[], AbstractContextManager[Run]]) -> None:
        self.names = names
        self.failures: dict[str, UserError] = {}  # By corpus, or by stage for a shared one.
        self.handled: set[tuple[str, str]] = set()  # The outputs that were recorded or have failed.
        self._open_run, self._opened = open_run, ExitStack()
        self._history: History | None = None

    def begin(self, context: dg.AssetExecutionContext) -> History:
        if self._history is None:
            tag_with_process(context.instance, context.run.run_id)
            fail_abandoned_runs(context.instance)
            run = self._opened.enter_context(self._open_run())
            run.progress.on_notice.append(context.log.warning)
            run.hold()
            run.progress.on_notice.pop()
            self._history = History(context.instance, self.names, run)
        return self._history

    def close(self) -> None:
        self._history = None
        self._opened.close()


class Step:
    """A step takes its own stage and whatever is due before it. A build's last step also takes all that follows.

    A Dagster run fails as a whole and then runs no later step. So the step in which a corpus fails first does their
    work for the other corpora, and the UI shows only that corpus as failed.
    """

    def __init__(self, context: dg.AssetExecutionContext, writer: Writer, stage: str) -> None:
        self._context, self._writer, self._stage = context, writer, stage
        self._checked: list[tuple[Run, Output[Any]]] = []

    def events(self, own_checks: list[dg.AssetCheckSpec]) -> Iterator[Any]:
        if self._writer.failures:
            return
        try:
            with as_failure():
                self._begin()
                with self._logging():
                    yield dg.Output(self, metadata=OWN_EVENTS)
                    yield from self._history.check_evaluations(self._checked)
                if self._is_last or self._writer.failures:
                    note_unrecorded(self.run.store, remove=set(self._corpora) - self._writer.failures.keys())
                if self._writer.failures:
                    self._context.instance.add_run_tags(self._context.run.run_id, {INPUT_FAULT_TAG: "yes"})
                    raise_all(self._writer.failures.values())
        except BaseException:
            self._writer.close()
            raise
        if self._is_last:
            self._writer.close()
        yield from (dg.Output(None, check.get_python_identifier()) for check in own_checks)

    def _begin(self) -> None:
        context, names = self._context, self._writer.names
        self._history = self._writer.begin(context)
        self.run = run = self._history.run
        if self._stage not in run.stages:
            raise UserError(f"The settings no longer have `{self._stage}`. Reload the definitions.")
        in_job = context.job_def.asset_layer.selected_asset_keys
        self._selected = [stage for stage in run.stages if names.asset(stage) in in_job]
        self._is_last = self._stage == self._selected[-1]
        self._keys = self._history.corpora_in(context.run.tags)
        run.select(self._selected, self._keys)
        self._corpora = list(run.sources) if run.is_build else self._keys
        note_unrecorded(run.store, add=self._corpora)

    def outputs(self) -> Iterator[Output[Any]]:
        """Yield the outputs that the IO manager is to publish in this step, each as soon as it is ready."""
        run, failures, stages = self.run, self._writer.failures, list(self.run.stages)
        own_place = stages.index(self._stage)
        for place, stage in enumerate(stages):
            if place > own_place and not (self._is_last or failures):
                return
            for name, future in run.checked_outputs(stage, self._names_due(stage)):
                with self.noting_failure(stage, name):
                    output = future.result()
                    # With a process for each step, an earlier one has recorded this already.
                    if output.is_draft or stage not in self._selected or place >= own_place:
                        self._checked.append((run, output))
                        yield output
                if failures and run.is_build:
                    yield from self._still_current(stages)
                    return
        yield from self._still_current([stage for stage in stages if not run.stages[stage].is_partitioned])

    def _names_due(self, stage: str) -> list[str]:
        due = self.run.due(stage, among=self._keys)
        return [name for name in due if (stage, name) not in self._writer.handled and name not in self._writer.failures]

    def _still_current(self, stages: list[str]) -> Iterator[Output[Any]]:
        """The stored outputs that are current, but that Dagster would show as failed or unsynced.

        A build that stops leaves all that it planned as failed. And Dagster takes a shared output to be unsynced after
        a change to any corpus, even one that it is not made from.
        """
        view, status = self.run.as_stored(), None
        for stage in (view.stages[each] for each in stages):
            for name in self._corpora if stage.is_partitioned else [SHARED]:
                stored = view.stored(stage.name, name)
                if stored is None or (stage.name, name) in self._writer.handled:
                    continue
                if stage.is_partitioned or not self._history.shows_as_current(stage, stored):
                    status = status or status_of(view)
                    if not status.reason(stage.name, name):
                        self._checked.append((view, output := Output(stage, name, stored)))
                        yield output

    def materialization(self, output: Output[Any]) -> dg.AssetMaterialization:
        self._writer.handled.add((output.stage.name, output.name))
        return self._history.materialization(output, is_last=not self._names_due(output.stage.name))

    @contextmanager
    def noting_failure(self, stage: str, name: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._writer.failures.setdefault(name or stage, error)

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """Progress and notices go into the log of whichever step is running."""
        progress, log = self.run.progress, self._context.log
        progress.on_change.append(as_lines(log.info, every_seconds=10))
        progress.on_notice.append(log.warning)
        try:
            yield
        finally:
            progress.on_change.pop()
            progress.on_notice.pop()


@contextmanager
def as_failure() -> Iterator[None]:
    """Puts the message at the top of the UI's error, where Dagster's own wrapping would be."""
    try:
        yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from error.with_traceback(None)
