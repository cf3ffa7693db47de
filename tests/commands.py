"""Runs a command in a process of its own. That is forked from one that has imported Dagster, which spares seconds."""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = {"tok-assets": "tok_assets.cli:main", "dagster": "dagster._cli:main"}
PRELOADED = ["dagster._cli", "tok_assets.defs.launcher", "tok_assets.cli.build", "pyarrow.parquet", "gigatoken"]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(PRELOADED)


def run_forked(command, *, cwd, env, timeout):
    """Like `subprocess.run` with the output captured as text. `command` starts with one of `SCRIPTS`."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _context.Process(target=_become, args=([*map(os.fspath, command)], cwd, dict(env), outputs))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, process.exitcode, *(path.read_text() for path in outputs))


def _become(command, cwd, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for fd, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), fd)
    sys.argv = command
    pkgutil.resolve_name(SCRIPTS[Path(command[0]).name])()
