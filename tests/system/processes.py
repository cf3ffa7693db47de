"""Real processes for tests: started in a group of their own, waited for by their effects, and always ended."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

PATIENCE_SECONDS = 150  # Only a failing test waits this long.


def wait_for(condition, what, pause=0.05):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


@contextmanager
def started(arguments, log, **options):
    """A process that prints to the file `log`. `said()` is what it has printed."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(str, arguments)),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits "ignore".
            **options,
        )
    process.said = lambda: log.read_text(errors="replace")
    try:
        yield process
    finally:
        for member in members_of(process):
            with suppress(psutil.Error):
                member.kill()
        process.wait()


def members_of(process):
    """The living processes of its session: itself, its children, and any orphans."""
    members = []
    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                members.append(other)
    return members


def free_ports(n_ports=1):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(n_ports)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def program(name, purpose):
    return shutil.which(name) or pytest.skip(f"`{name}` ({purpose}) is not on PATH")
