"""One run on one build folder: its lock, its pool of workers, and what it has done so far."""

import errno
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar

from tok_assets.arrays.options import TokensOptions
from tok_assets.errors import DamagedFile, UserError, suggestion
from tok_assets.runtime.pool import Pool, batched
from tok_assets.runtime.progress import Progress
from tok_assets.settings import Settings
from tok_assets.sources.discovery import Source, discover
from tok_assets.store import Store

Item = TypeVar("Item")
Result = TypeVar("Result")
Bundle = tuple[str, ...]  # Names of corpora.

CORPORA_PER_WORKER = 3  # At once, so that one corpus's start, end and syncs leave no core idle.
MAX_BUNDLE = 8  # Its files are synced one after the other.


class Outcome(NamedTuple):
    """How an output was written in this run."""

    seconds: float
    reused_share: float


class Run:
    """Use it in a `with` block. `keeps_ids` makes it a refresh."""

    def __init__(self, settings: Settings, *, keeps_ids: bool = False, progress: Progress | None = None) -> None:
        self.settings = settings
        self.keeps_ids = keeps_ids
        self.progress = progress or Progress()
        self.store = Store(settings.build_folder)
        self.pool = Pool(settings.compute)
        self.outcomes: dict[tuple[str, str | None], Outcome] = {}
        self._steps: dict[Hashable, Future[Any]] = {}
        self._threads: list[ThreadPoolExecutor] = []
        self._savers = self._new_threads(self._n_side_by_side)
        self._saves: dict[str | None, Future[Any]] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:  # The lock goes last, when nothing can write any more.
            self.pool.close()
            for threads in self._threads:
                threads.shutdown(cancel_futures=True)

    def hold(self) -> None:
        """Become the build folder's one writer, for the rest of the run."""
        self.once("lock", lambda: self._held.enter_context(self.store.lock(self.progress.notice)))

    @property
    def sources(self) -> dict[str, Source]:
        return self.once("sources", lambda: discover(self.settings.sources, self.pool))

    def tokens_options(self, name: str) -> TokensOptions:
        return TokensOptions(self.source(name).settings.special_tokens, self.settings.tokenizer.lossy)

    def source(self, name: str) -> Source:
        if name in self.sources:
            return self.sources[name]
        if name in self.store.names():
            raise UserError(
                f"The source of the corpus `{name}` is missing; its outputs are kept. Put it back, or run "
                "`tok-assets build` to go on without it and `tok-assets clean` to delete them."
            )
        raise UserError(f"There is no corpus `{name}`. {suggestion(name, self.sources)}")

    def once(self, step: Hashable, work: Callable[[], Result]) -> Result:
        """Do `work` the first time that a thread asks for `step`. Everyone else gets its result or its error."""
        known = self._steps.get(step)
        return known.result() if known else self.once_each({step: None}, lambda _: [work()])[0]

    def once_each(self, steps: Mapping[Hashable, Item], work: Callable[[list[Item]], list[Result]]) -> list[Result]:
        """`once` for several steps. `work` gets the items of those that are new, and its error is that of them all."""
        offered = {step: Future[Result]() for step in steps}
        mine = {step: future for step, future in offered.items() if self._steps.setdefault(step, future) is future}
        try:
            results = self._explained(lambda: work([steps[step] for step in mine])) if mine else []
            for future, result in zip(mine.values(), results, strict=True):
                future.set_result(result)
        except BaseException as error:
            for future in mine.values():
                if not future.done():
                    future.set_exception(error)
            raise
        return [self._steps[step].result() for step in steps]

    def each(self, work: Callable[[Item], Result], names: Iterable[Item]) -> dict[Item, Result]:
        """`work` for several corpora side by side. The first error ends the wait."""
        threads = self._new_threads(self._n_side_by_side)
        futures = {name: threads.submit(work, name) for name in names}
        try:
            done = wait(futures.values(), return_when=FIRST_EXCEPTION).done
            return {name: future.result() for name, future in futures.items() if future in done}
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def in_bundles(self, work: Callable[[Bundle], list[Result]], names: Iterable[str]) -> dict[str, Result]:
        """Like `each`, but small corpora go several at a time, to share their tasks, syncs and errors."""
        names = list(names)
        results = self.each(work, self._bundles(names))
        by_name = {name: result for some in results for name, result in zip(some, results[some], strict=True)}
        return {name: by_name[name] for name in names}

    def in_background(self, work: Callable[[], Result]) -> Future[Result]:
        return self._new_threads(1).submit(work)

    def save_meanwhile(self, corpora: Iterable[str | None], save: Callable[[], object]) -> None:
        """A small file's syncs queue behind the large files, and the workers need not wait for that."""
        self._saves.update(dict.fromkeys(corpora, self._savers.submit(save)))

    def finish_saves(self, corpus: str | None = None) -> None:
        """Wait for the shared saves and this corpus's, or for all, before anything appears that is made from them."""
        for owner in list(self._saves) if corpus is None else (None, corpus):
            if save := self._saves.get(owner):
                save.result()

    def _bundles(self, names: list[str]) -> list[Bundle]:
        """A bundle holds about a task's worth of source, and there are enough of them for every thread."""
        task_bytes, most = self.pool.task_bytes, min(MAX_BUNDLE, len(names) // self._n_side_by_side)
        if most < 2:
            return [(name,) for name in names]
        shares = {name: max(self.source(name).n_bytes, math.ceil(task_bytes / most)) for name in names}
        large = [name for name in names if shares[name] > task_bytes // 2]
        small = [name for name in names if shares[name] <= task_bytes // 2]
        return [(name,) for name in large] + [tuple(some) for some in batched(small, shares.__getitem__, task_bytes)]

    @property
    def _n_side_by_side(self) -> int:
        return CORPORA_PER_WORKER * self.pool.n_workers

    def _new_threads(self, n_threads: int) -> ThreadPoolExecutor:
        self._threads.append(threads := ThreadPoolExecutor(n_threads, "tok-assets"))
        return threads

    def _explained(self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except DamagedFile as error:
            self.store.mark_damaged(error.place)
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise disk_full(self.store) from None
            place = error.filename or self.store.root
            raise UserError(f"{place}: {error.strerror or error}. Put that right and run again.") from None


def disk_full(store: Store) -> UserError:
    return UserError(
        f"The disk of {store.root} is full. Earlier outputs are whole. Free some space and run again; "
        "finished parts are kept."
    )
