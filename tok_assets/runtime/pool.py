"""Decides where tasks run: in this process, on its cores, or on a Dask cluster.

The process that hands the tasks out is the *driver*.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, suppress
from typing import TypeVar

from tok_assets.errors import UserError
from tok_assets.runtime.executors import fork_processes, start_processes, start_threads, usable_cores
from tok_assets.runtime.progress import Advance
from tok_assets.runtime.settings import ComputeSettings

Item = TypeVar("Item")
Result = TypeVar("Result")

INLINE_BYTES = 16 << 20  # Less work than this is done in the driver, sooner than workers could start.
TASK_BYTES = 8 << 20  # Large enough to hide a task's cost of about 1 ms, small enough to end all cores together.
MAX_TASK_BYTES = 256 << 20  # A kill loses the tasks under way, and this much takes a few seconds.
TURNS_PER_WORKER = 32  # A worker gets about this many tasks, so waiting for the last one costs about 2%.
TASKS_PER_WORKER = 3  # This many are waiting or running, so that a busy driver leaves no worker idle.


class Pool:
    """One pool for a whole run, shared by its threads. It starts once the run has enough work to gain."""

    def __init__(self, settings: ComputeSettings) -> None:
        self.n_workers = settings.workers or usable_cores()
        self.task_bytes = TASK_BYTES
        self.is_cluster = bool(settings.scheduler)
        self._scheduler = settings.scheduler
        self._executor: Executor | None = None
        self._forked: Executor | None = None
        self._threads: Executor | None = None
        self.expected_bytes = 0
        self._closed = False
        self._lock = threading.Lock()
        self._cleanup = ExitStack()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._cleanup.close()

    def fork_workers(self) -> None:
        """Start the workers as forks, which need no imports. Only the command calls this, before it has threads."""
        if self.n_workers > 1 and not self._scheduler:
            self._forked = fork_processes(self.n_workers, self._cleanup)

    def expect(self, n_bytes: int) -> None:
        """Announce work on `n_bytes` of text or ids. The workers start once the total is large enough."""
        with self._lock:
            self.expected_bytes += n_bytes
            if self._executor or self._closed or not n_bytes:
                return
            if self._scheduler:
                self._executor = self._connect(self._scheduler)
            elif self.n_workers > 1 and self.expected_bytes > INLINE_BYTES:
                self._threads = start_threads(self.n_workers, self._cleanup)
                self._executor = self._forked or start_processes(self.n_workers, self._cleanup)

    def in_tasks(self, items: Sequence[Item], n_bytes_of: Callable[[Item], int]) -> Iterator[list[Item]]:
        """Divide consecutive items into one list for each task.

        Tasks grow with the input, so that the driver's work does not. A task must therefore take its items one at a
        time, and not hold them all in memory. Call `expect` first, since a cluster changes the number of workers.
        """
        share = sum(map(n_bytes_of, items)) // (TURNS_PER_WORKER * self.n_workers)
        return batched(items, n_bytes_of, min(max(share, self.task_bytes), MAX_TASK_BYTES))

    def share_out(
        self, work: Callable[["Pool", Advance], Result], n_bytes: int, advance: Advance, *, in_threads: bool = False
    ) -> Result:
        """Call `work` with a pool for its tasks, and with the function that reports its progress.

        If `n_bytes` make only one task, all of `work` goes to one worker. With hundreds of small corpora, the driver
        would otherwise set the pace.
        """
        if n_bytes > self.task_bytes:
            return work(self, advance)
        self.expect(n_bytes)
        (result,) = self.map(functools.partial(_work_alone, self.expected_bytes), [work], in_threads=in_threads)
        advance(n_bytes)
        return result

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], *, in_threads: bool = False, is_light: bool = False
    ) -> Generator[Result, None, None]:
        """Run one task for each item, and yield the results in order.

        Items are drawn only a little ahead, so memory stays flat. With `in_threads`, threads of the driver stand in
        for the workers on this machine. Work that `is_light` needs no tokenizer, so forked workers take even a little.
        """
        running: deque[Future[Result]] = deque()
        try:
            for item in items:
                if self._closed:
                    raise CancelledError
                if not (executor := (in_threads and self._threads) or (is_light and self._forked) or self._executor):
                    (future := Future[Result]()).set_result(work(item))
                else:
                    future = executor.submit(work, item)
                running.append(future)
                while running and (running[0].done() or len(running) > TASKS_PER_WORKER * self.n_workers):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BrokenExecutor:
            raise UserError(
                "A worker process was killed, most likely for lack of memory. Lower [compute] workers and run again; "
                "finished parts are kept."
            ) from None
        finally:
            # Wait for the other tasks, so that none writes after we return. Cancelling them would crash loky's
            # shutdown, and `concurrent.futures.wait` would not wake if the pool were closed meanwhile.
            for future in running:
                if not self._closed:
                    with suppress(CancelledError):
                        future.exception()

    def apart(self, work: Callable[[], Result], n_bytes: int) -> Result:
        """Run long work in a process of its own, so that Ctrl-C ends it at once and its memory is freed afterwards."""
        if n_bytes <= INLINE_BYTES:
            return work()
        with self._lock:
            if self._closed:
                raise CancelledError
            executor = start_processes(1, self._cleanup)
        try:
            return executor.submit(work).result()
        finally:
            executor.shutdown(kill_workers=True)

    def _connect(self, address: str) -> Executor:
        from tok_assets.runtime.cluster import Cluster

        cluster = Cluster(address)
        self._cleanup.callback(cluster.close)
        self.n_workers = cluster.n_workers
        return cluster


def _work_alone(expected_bytes: int, work: Callable[[Pool, Advance], Result]) -> Result:
    pool = Pool(ComputeSettings(workers=1))
    pool.expect(expected_bytes)
    return work(pool, lambda _: None)


def batched(items: Iterable[Item], n_bytes_of: Callable[[Item], int], batch_bytes: int = 0) -> Iterator[list[Item]]:
    """Yield consecutive items in lists of about `batch_bytes`, by default the size of the smallest task."""
    batch: list[Item] = []
    n_bytes = 0
    for item in items:
        batch.append(item)
        n_bytes += n_bytes_of(item)
        if n_bytes >= (batch_bytes or TASK_BYTES):
            yield batch
            batch, n_bytes = [], 0
    if batch:
        yield batch
