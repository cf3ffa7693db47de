"""Starting workers on this machine, as processes or as threads. Each is ended by the `ExitStack` that it is given."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from tok_assets.runtime.memory import collect_seldom, keep_freed_buffers


def usable_cores() -> int:
    import loky

    return loky.cpu_count()  # Unlike os.cpu_count, it knows a container's quota.


def start_processes(n_processes: int, cleanup: ExitStack) -> Any:
    """Start fresh processes. Unlike multiprocessing, loky does so without running the caller's script again."""
    return _loky_executor(n_processes, cleanup, env={"OPENBLAS_NUM_THREADS": "1"})  # No task uses BLAS's threads.


def fork_processes(n_processes: int, cleanup: ExitStack) -> Executor | None:
    """Fork this process, which must be our own and not a user's program. Return None where forking is not safe."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return None
    executor = _loky_executor(n_processes, cleanup, context=multiprocessing.get_context("fork"))
    gc.freeze()  # A worker's collector would write to every page that it shares with this process.
    executor.submit(int)  # The processes start with the first task.
    return executor


def start_threads(n_threads: int, cleanup: ExitStack) -> Executor:
    from tok_assets.runtime.tokenizers_library import use_one_thread

    cleanup.callback(use_one_thread())
    executor = ThreadPoolExecutor(n_threads, "tok-assets-worker")
    cleanup.callback(executor.shutdown, cancel_futures=True)
    return executor


def _loky_executor(n_processes: int, cleanup: ExitStack, **options: Any) -> Any:
    import loky

    executor = loky.ProcessPoolExecutor(n_processes, initializer=_serve, initargs=(os.getpid(),), **options)
    cleanup.callback(executor.shutdown, kill_workers=True)
    return executor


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

    from loky import process_executor

    from tok_assets.runtime.tokenizers_library import use_one_thread

    # loky takes a worker that has grown by 300 MB for a leak and replaces it, but a large tokenizer needs that much.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    use_one_thread()  # One process a core beats the library's own threads.
