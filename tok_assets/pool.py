"""Where part functions run: in this process, on its cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack
from typing import Any, TypeVar

from tok_assets.config import ComputeSettings
from tok_assets.errors import UserError
from tok_assets.memory import collect_seldom, keep_freed_buffers

Item = TypeVar("Item")
Result = TypeVar("Result")

INLINE_BYTES = 16 << 20  # Less work than this is done before processes could start.
TASK_BYTES = 8 << 20  # Large enough to hide a task's cost of about 1 ms, small enough to end all cores together.
TASKS_PER_WORKER = 3  # Waiting or running, so that a busy driver leaves no worker idle.
# Nothing here multiplies matrices. Huge pages take a tenth off a training, whose tables outgrow the processor's.
_WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class Pool:
    """One pool for a whole run, shared by its threads. It starts once the run has enough work to gain."""

    def __init__(self, settings: ComputeSettings) -> None:
        self.n_workers = settings.workers or _usable_cores()
        self.task_bytes = TASK_BYTES
        self._scheduler = settings.scheduler
        self._executor: Executor | None = None
        self._forked: Executor | None = None
        self._unfinished: set[Future[Any]] = set()
        self.expected_bytes = 0
        self._closed = False
        self._lock = threading.Lock()
        self._cleanup = ExitStack()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._cleanup.close()

    def fork_workers(self) -> None:
        """For a process of our own that has no threads yet: forked workers need no imports, which saves 0.3 s."""
        if sys.platform == "linux" and self.n_workers > 1 and not self._scheduler and threading.active_count() == 1:
            import loky

            loky.set_loky_pickler("pickle")  # Its default, cloudpickle, calls back into Python for each object.
            self._forked = forked = self._start_processes(self.n_workers, fork=True)
            forked.submit(int)  # The processes start with the first task.

    def expect(self, n_bytes: int) -> None:
        """Announce work on `n_bytes` of text or ids."""
        with self._lock:
            self.expected_bytes += n_bytes
            if self._executor or self._closed or not n_bytes:
                return
            if self._scheduler:
                self._executor = self._connect(self._scheduler)
            elif self.n_workers > 1 and self.expected_bytes > INLINE_BYTES:
                self._executor = self._forked or self._start_processes(self.n_workers)

    @property
    def has_idle_process(self) -> bool:
        """Whether some workers on this machine are busy and others are not."""
        return not self._scheduler and 0 < len(self._unfinished) < self.n_workers

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        is_trivial: Callable[[Item], bool] | None = None,
    ) -> Generator[Result, None, None]:
        """Results in order. Items are drawn only a little ahead, so memory stays flat; trivial ones stay here."""
        return self._map(lambda: self._executor, function, items, is_trivial)

    def map_lightly(
        self, function: Callable[[Item], Result], items: Iterable[Item], is_trivial: Callable[[Item], bool]
    ) -> Iterator[Result]:
        """For work that is no reason to start or reach workers: it goes only to those that were forked."""
        return self._map(lambda: self._forked, function, items, is_trivial)

    def _map(
        self,
        current_executor: Callable[[], Executor | None],
        function: Callable[[Item], Result],
        items: Iterable[Item],
        is_trivial: Callable[[Item], bool] | None,
    ) -> Generator[Result, None, None]:
        running: deque[Future[Result]] = deque()
        try:
            for item in items:
                if self._closed:
                    raise CancelledError
                if (executor := current_executor()) is None or (is_trivial and is_trivial(item)):
                    (future := Future[Result]()).set_result(function(item))
                else:
                    self._unfinished.add(future := executor.submit(function, item))
                    future.add_done_callback(self._unfinished.discard)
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
            if not self._closed:
                wait(running)  # Nothing writes after we return. A cancelled future would crash loky's shutdown.

    def loading(self, items: Iterable[Item], load: Callable[[Item], None]) -> Iterator[Item]:
        """The items for `map`, each with its input loaded while it waits its turn, so no worker waits for the disk."""
        for item in items:
            if self._executor and not self._scheduler:
                load(item)
            yield item

    def apart(self, work: Callable[[], Result], n_bytes: int) -> Result:
        """Long work that needs much memory, in a process that Ctrl-C can end and that takes the memory with it."""
        if n_bytes <= INLINE_BYTES:
            return work()
        with self._lock:
            if self._closed:
                raise CancelledError
            executor = self._start_processes(1)
        try:
            return executor.submit(work).result()
        finally:
            executor.shutdown(kill_workers=True)

    def _start_processes(self, n_processes: int, *, fork: bool = False) -> Any:
        # By default loky, unlike multiprocessing, neither forks a threaded process nor runs the caller's script again.
        import loky

        how = {"context": multiprocessing.get_context("fork")} if fork else {"env": _WORKER_ENVIRONMENT}
        executor = loky.ProcessPoolExecutor(n_processes, initializer=_serve, initargs=(os.getpid(),), **how)
        self._cleanup.callback(executor.shutdown, kill_workers=True)
        return executor

    def _connect(self, address: str) -> Executor:
        from tok_assets.cluster import Cluster

        cluster = Cluster(address)
        self._cleanup.callback(cluster.close)
        self.n_workers = cluster.n_workers
        return cluster


def batched(items: Iterable[Item], n_bytes_of: Callable[[Item], int], batch_bytes: int = 0) -> Iterator[list[Item]]:
    """Consecutive items in lists of about `batch_bytes`, by default one task's size."""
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


def _usable_cores() -> int:
    import loky

    return loky.cpu_count()  # Unlike os.cpu_count, it knows a container's quota.


def _serve(parent: int) -> None:
    """Set up a worker: the parent handles Ctrl-C, and the worker ends when the parent does."""

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    collect_seldom()
    keep_freed_buffers()

    import loky.process_executor
    import tokenizers

    # loky takes a worker that has grown by 300 MB for a leak and replaces it, but a large tokenizer needs that much.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    tokenizers.set_max_threads(1)  # One process a core beats the library's own threads.
