"""One run on one build folder: its lock, its pool of workers, and what it has done so far."""

import errno
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar

from tok_assets.arrays.stretches import DamagedFile
from tok_assets.config import Settings
from tok_assets.corpus.sources import Source, discover
from tok_assets.errors import UserError, suggestion
from tok_assets.pool import Pool
from tok_assets.progress import Progress
from tok_assets.store import Store

Result = TypeVar("Result")

CORPORA_PER_WORKER = 3  # At once, so that one corpus's start, end and syncs leave no core idle.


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
        self._savers = self._new_threads(CORPORA_PER_WORKER * self.pool.n_workers)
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
        return self.once("sources", lambda: discover(self.settings, self.pool))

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
        mine: Future[Result] = Future()
        future = self._steps.setdefault(step, mine)
        if future is mine:
            try:
                mine.set_result(self._explained(work))
            except BaseException as error:
                mine.set_exception(error)
        return future.result()

    def each(self, work: Callable[[str], Result], names: Iterable[str]) -> dict[str, Result]:
        """`work` for several corpora side by side. The first error ends the wait."""
        threads = self._new_threads(CORPORA_PER_WORKER * self.pool.n_workers)
        futures = {name: threads.submit(work, name) for name in names}
        try:
            done = wait(futures.values(), return_when=FIRST_EXCEPTION).done
            return {name: future.result() for name, future in futures.items() if future in done}
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def in_background(self, work: Callable[[], Result]) -> Future[Result]:
        return self._new_threads(1).submit(work)

    def save_meanwhile(self, corpus: str | None, save: Callable[[], object]) -> None:
        """A small file's syncs queue behind the large files, and the workers need not wait for that."""
        self._saves[corpus] = self._savers.submit(save)

    def finish_saves(self, corpus: str | None = None) -> None:
        """Wait for the shared saves and this corpus's, or for all, before anything appears that is made from them."""
        for owner, save in self._saves.copy().items():
            if corpus is None or owner in (corpus, None):
                save.result()

    def _new_threads(self, n_threads: int) -> ThreadPoolExecutor:
        self._threads.append(threads := ThreadPoolExecutor(n_threads, "tok-assets"))
        return threads

    def _explained(self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except DamagedFile as error:
            self.store.mark_damaged(error.path)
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
