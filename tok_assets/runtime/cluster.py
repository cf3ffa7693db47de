"""An executor that sends its tasks to a Dask cluster."""

import logging
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

from tok_assets.errors import UserError
from tok_assets.runtime.memory import keep_freed_buffers


class Cluster(ThreadPoolExecutor):
    """Submits each task to Dask, and has a thread wait for it.

    Dask's own executor will not do, since it reports a running task as cancelled while that task still writes.
    """

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UserError("[compute] scheduler needs Dask. Install tok-assets with its `dask` extra.") from None
        # These loggers print tracebacks for errors that we explain. Importing Dask would undo an earlier change.
        for name in ("distributed", "distributed.client", "tornado.application"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._address, self._is_closed, self._killed_worker = address, False, distributed.KilledWorker
        try:
            self._client = distributed.Client(address, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise self._error(f"cannot be reached ({error})") from None
        try:
            self.n_workers = self._count_workers()
        except BaseException:
            self._client.close()
            raise
        super().__init__(2 * self.n_workers, "tok-assets-dask")

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        return super().submit(self._run, function, *arguments)

    def close(self) -> None:
        self._is_closed = True
        self.shutdown(cancel_futures=True)
        self._client.close()

    def _count_workers(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=60)
            found = {*self._client.run(version, "tok-assets").values()}
            found.add(self._client.run_on_scheduler(version, "tok-assets"))
        except ImportError:
            found = set()
        except OSError as error:
            raise self._error(f"has no workers ({error})") from None
        if found != {version("tok-assets")}:
            raise self._error(f"needs tok-assets {version('tok-assets')} on its scheduler and on every worker")
        return sum(self._client.nthreads().values())

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # Dask would walk through the arguments in Python, and pickle them with its own, slower pickler.
        task, has_ended, call = None, threading.Event(), pickle.dumps((function, arguments))
        while not self._is_closed:
            try:
                if task is None:
                    task = self._client.submit(tok_assets_task, call, pure=False)
                    task.add_done_callback(lambda _: has_ended.set())
                # A short timeout on `result` would cancel a transfer, which Dask shares with other tasks' results.
                if has_ended.wait(0.5):
                    return task.result(timeout=60)
                if self._client.status != "running":
                    raise ConnectionError
            except self._killed_worker:
                raise self._error("lost several workers to one task, most likely for lack of memory") from None
            except Exception as error:
                if task and task.status == "error":
                    return task.result()  # Raises the task's own error, which a timeout may just have missed.
                if not isinstance(error, TimeoutError) or self._client.status != "running":
                    raise self._error("was lost") from None
        raise CancelledError

    def _error(self, problem: str) -> UserError:
        return UserError(f"The Dask cluster at {self._address} {problem}. Check [compute] scheduler, and run again.")


def tok_assets_task(call: bytes) -> Any:
    """Run a task on a worker. Dask's dashboard shows this function's name."""
    keep_freed_buffers()  # Dask has its workers give back every freed buffer, which costs a build half as much again.
    function, arguments = pickle.loads(call)
    return function(*arguments)
