"""One run on one build folder: what it is to bring up to date, and each piece of that work, done once."""

import copy
import shutil
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from tok_assets.errors import Damaged, UserError, damaged_file, suggestion
from tok_assets.graph.added_sources import list_sources, update_remembered
from tok_assets.graph.stage import SHARED, Check, Output, Stage
from tok_assets.graph.store import Store
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.settings import Settings
from tok_assets.sources.discovery import Source, may_be_unmounted

Result = TypeVar("Result")

CORPORA_PER_WORKER = 3  # A stage takes this many at once, so that one corpus's start and end leave no core idle.


class Run:
    """Use it in a `with` block. Until `select` is called it only looks at what is stored.

    `added` holds the locations given with --source, by corpus name.
    """

    def __init__(self, settings: Settings, table: list[Stage[Any]], added: Mapping[str, str] | None = None) -> None:
        self.settings, self._table, self.added = settings, table, added or {}
        self.stages = {stage.name: stage for stage in table if stage.is_enabled}
        self.store = Store(settings.build_folder)
        self.pool = Pool(settings.compute)
        self.progress = Progress()
        self.is_build = False
        self._selected: dict[str, set[str]] = {}  # The corpora, by stage.
        self._along: dict[str, set[str]] = {}  # By stage, the corpora that may change with the selected ones.
        self._implied: set[str] = set()  # The stages that a fit needs, for all corpora.
        self._stored: dict[tuple[str, str], Any] = {}
        self._done: dict[Hashable, Future[Any]] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:  # The lock goes last, when nothing can write any more.
            self.pool.close()
            for threads in list(self._threads.values()):
                threads.shutdown(cancel_futures=True)

    def hold(self) -> None:
        """Become the build folder's one writer. The sources are listed afterwards, since the wait can be long."""
        assert "lock" in self._done or "sources" not in self._done
        self.once("lock", lambda: self._held.enter_context(self.store.lock(self.progress.notice)))

    @property
    def sources(self) -> dict[str, Source]:
        return self.once("sources", lambda: list_sources(self.settings, self.store, self.added))

    @property
    def training_corpora(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.role == "train"]

    def source(self, name: str) -> Source:
        if name in self.sources:
            return self.sources[name]
        if name in self.store.names():
            raise UserError(
                f"The source of the corpus `{name}` is missing; its outputs are kept. Put it back, or run "
                f"`tok-assets build` to go on without it and `tok-assets clean {name}` to delete them."
            )
        raise UserError(f"There is no corpus `{name}`. {suggestion(name, self.sources)}")

    # What the run is for

    def select(self, stages: Collection[str], names: Iterable[str]) -> None:
        """Take on these stages for these corpora.

        With a fit among them the run is a build, which takes on everything, so that all corpora end with one
        vocabulary. Any other run is a refresh, and makes a fit only if there never was one.
        """
        self.hold()
        self.is_build |= any(self.stages[stage].is_fit for stage in stages)
        implied = {each for stage in stages for each in self.stages[stage].inputs if self.stages[each].is_implied}
        stages, names = {*stages, *implied}, list(names)
        for stage in stages:
            self._selected.setdefault(stage, set()).update(names)
        for stage in () if self.is_build else self.stages:
            if self.stages[stage].is_partitioned and not stages.isdisjoint({stage, *self.stages[stage].inputs}):
                others = self.stages[stage].brings_along(self, names)
                for later in (each for each in {stage, *stages} if others and stage in self._with_inputs([each])):
                    self._along.setdefault(later, set()).update(others)
        first_fits = [stage for stage in self._with_inputs(stages) if self.never_fitted(stage)]
        kept_fits = {name for name, stage in self.stages.items() if stage.is_fit and name not in first_fits}
        self._implied |= set(self.stages) if self.is_build else self._with_inputs(first_fits) - kept_fits
        if self._implied:
            self._require_all_sources()
        self.remember_added()

    def _require_all_sources(self) -> None:
        """A fit to whatever is left when a disk is not mounted would replace the ids."""
        if not self.sources:
            raise UserError(no_corpora(self.settings))
        folder = self.settings.sources.corpora_folder
        for name in sorted(set(self.store.names()) - set(self.sources)):
            location = corpus.manifest.location if (corpus := self.stored("corpus", name)) else ""
            if Path(location).parent == folder and may_be_unmounted(location):
                raise UserError(
                    f"{folder} is empty or missing, and it held the corpus `{name}`. Mount it, or run "
                    f"`tok-assets clean {name}` to go on without that corpus."
                )

    def remember_added(self) -> None:
        self.once("added", lambda: update_remembered(self.settings, self.store, self.added, self.sources))

    def never_fitted(self, stage: str) -> bool:
        """Whether this is a fit that is not there, and of which nothing was made. Then there are no ids to keep."""
        fit = self.stages[stage]
        users = (user for user in self.stages.values() if stage in user.inputs and user.is_partitioned)
        paths = (user.path(self.store, name) for user in users for name in self.store.names())
        return fit.is_fit and not fit.path(self.store, SHARED).exists() and not any(path.exists() for path in paths)

    def due(self, stage: str, among: Collection[str] | None = None) -> list[str]:
        """The corpora for which the run brings this stage up to date. `among` narrows those that were selected."""
        return [*self._surely_due(stage, among), *self._brought_along(stage)]

    def _brought_along(self, stage: str) -> list[str]:
        """The corpora that were not selected, but whose output has to change too. This waits for their drafts."""
        if stage in self._implied or not self.stages[stage].is_partitioned:
            return []
        others = self._along.get(stage, set()) - self._selected.get(stage, set())
        outputs = self.side_by_side(stage, lambda name: self.output(stage, name), others)
        return sorted(name for name, future in outputs if future.exception() or future.result().is_draft)

    def _surely_due(self, stage: str, among: Collection[str] | None = None) -> list[str]:
        if not self.stages[stage].is_partitioned:
            return [SHARED] if self._covers(stage, SHARED) else []
        if stage in self._implied:
            return list(self.sources)
        return sorted(name for name in self._selected.get(stage, ()) if among is None or name in among)

    def _covers(self, stage: str, name: str) -> bool:
        if name in self._along.get(stage, ()):
            return True
        return stage in self._implied or (stage in self._selected and (name == SHARED or name in self._selected[stage]))

    def _with_inputs(self, stages: Iterable[str]) -> set[str]:
        return {each for stage in stages for each in (stage, *self._with_inputs(self.stages[stage].inputs))}

    # Reading

    def stored(self, stage: str, name: str = SHARED) -> Any:
        """The published output, or None if it is absent or damaged."""
        if (stage, name) not in self._stored:
            self._stored.setdefault((stage, name), self.stages[stage].load(self.store, name))
        return self._stored[stage, name]

    def as_stored(self) -> "Run":
        """A view of this run in which every input is the published one, and nothing is made."""
        view = copy.copy(self)
        view._selected, view._along, view._implied, view.is_build = {}, {}, set(), False
        view._done = {key: self._done[key] for key in ("lock", "sources") if key in self._done}
        return view

    def input(self, stage: str, name: str = SHARED) -> Any:
        """What later stages work from: this run's output if it makes one, and otherwise the published one."""
        if self._covers(stage, name):
            return self._sound(self.output(stage, name)).value
        if self._selected and self.stages[stage].is_fit:
            return self.kept(stage)
        if (stored := self.stored(stage, name)) is None:
            raise UserError(f"`{stage}`{name and f' of `{name}`'} is missing or damaged. Materialize it first.")
        return stored

    def inputs(self, stage: str, names: list[str]) -> list[Any]:
        for _, future in self.side_by_side(stage, lambda name: self.input(stage, name), names):
            future.result()  # The first error ends the wait.
        return [self.input(stage, name) for name in names]

    def latest(self, stage: str, name: str = SHARED) -> Any:
        """Like `input`, but where that fails it gives the published output, or None."""
        with suppress(UserError):
            return self.input(stage, name)
        return self.stored(stage, name)

    def kept(self, fit: str) -> Any:
        """A stored fit, which a refresh must use as it is."""
        if stored := self.stored(fit):
            self._sound(Output(self.stages[fit], SHARED, stored))
        if fault := self.once(("kept", fit), lambda: self.stages[fit].why_not_kept(self, self.stored(fit))):
            raise UserError(
                f"The {fit.replace('_', ' ')} is {fault}, and only a build may change what ids mean. "
                "Run `tok-assets build`."
            )
        return self.stored(fit)

    # Working

    def output(self, stage_name: str, name: str) -> Output[Any]:
        """The stored output if it is current, and otherwise a draft."""
        stage = self.stages[stage_name]

        def work() -> Output[Any]:
            for upstream in stage.inputs if stage.is_partitioned else ():  # Waiting for them is not this stage's time.
                self.input(upstream, name if self.stages[upstream].is_partitioned else SHARED)
            if (stored := self.stored(stage_name, name)) is not None and stage.is_current(self, name, stored):
                return Output(stage, name, stored)
            started = time.monotonic()
            draft, reused_share = stage.work(self, name)
            return Output(stage, name, draft, True, time.monotonic() - started, reused_share)

        return self.once(("output", stage_name, name), work)

    def fault(self, output: Output[Any], check: Check[Any]) -> str | None:
        return self.once((check.name, output.name), lambda: check.find_fault(self, output.name, output.value))

    def checked_outputs(self, stage: str, names: Iterable[str]) -> Iterator[tuple[str, Future[Output[Any]]]]:
        """Starts on these corpora at once, and yields each when its output is there and its checks have run."""

        def work(name: str) -> Output[Any]:
            output = self.output(stage, name)
            for check in output.stage.checks:
                self.fault(output, check)
            return output

        return self.side_by_side(stage, work, names)

    def work_ahead(self) -> None:
        """Start on all that is due. Later calls then find their drafts made or under way."""
        for stage in self.stages.values():
            if stage.works_ahead and (names := self._surely_due(stage.name)):
                self.checked_outputs(stage.name, names)
                self.side_by_side("prepare", lambda each: self.stages[each].prepare(self), [stage.name])

    def publish(self, output: Output[Any]) -> Any:
        """Make an output the stored one, unless a blocking check fails. Only the IO manager calls this."""
        stage, name = output.stage, output.name

        def work() -> Any:
            if self.is_build:
                self.once(("tidy", stage.name), lambda: stage.tidy(self))
            if self._sound(output).is_draft:
                self._stored[stage.name, name] = stage.publish(self, name, output.value)
            if (folder := self.store.work_folder(stage.name, name)).exists():
                self._held.callback(shutil.rmtree, folder, ignore_errors=True)
            return self._stored[stage.name, name]

        return self.once(("publish", stage.name, name), work)

    def remove(self, name: str) -> None:
        """Delete a corpus's outputs, from the last stage to the first, so that a retry still finds the corpus."""
        for stage in reversed(self._table):
            if stage.is_partitioned:
                stage.remove(self.store, name)

    def _sound(self, output: Output[Any]) -> Output[Any]:
        for check in output.stage.checks:
            if check.is_blocking and (fault := self.fault(output, check)):
                self.store.mark_damaged(output.value.path)
                raise damaged_file(output.stage.path(self.store, output.name), f"is damaged: {fault}")
        return output

    # Threads

    def once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """Do `work` the first time that a thread asks for `key`. Every other caller gets its result or its error."""
        if (future := self._done.setdefault(key, mine := Future[Result]())) is mine:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(self.store.explain(error) if isinstance(error, OSError) else error)
                if isinstance(error, Damaged):
                    self.store.mark_damaged(error.place)
        return future.result()

    def side_by_side(
        self, job: str, work: Callable[[str], Result], names: Iterable[str]
    ) -> Iterator[tuple[str, Future[Result]]]:
        """Start `work` for each corpus, and yield them as they end. Each `job` has threads of its own."""
        n_threads = CORPORA_PER_WORKER * self.pool.n_workers
        threads = self._threads.setdefault(job, ThreadPoolExecutor(n_threads, "tok-assets"))
        futures = {threads.submit(work, name): name for name in names}
        return ((futures[future], future) for future in _as_they_end(futures))


def no_corpora(settings: Settings) -> str:
    return (
        f"There are no corpora in {settings.sources.corpora_folder}. Put a folder or file of text there, "
        "set [paths] corpora, or pass --source PATH."
    )


def _as_they_end(futures: Collection[Future[Result]]) -> Iterator[Future[Result]]:
    """Unlike `as_completed`, this wakes for a future that was cancelled before it began."""
    ended = SimpleQueue[Future[Result]]()
    for future in futures:
        future.add_done_callback(ended.put)
    return (ended.get() for _ in futures)
