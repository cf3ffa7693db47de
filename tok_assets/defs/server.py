"""The UI and its daemon: `dagster dev`, but with a backfill daemon that looks for work every second.

*Materialize all* is a backfill of several runs, and Dagster sleeps a fixed 30 seconds before each. If the names that
are replaced here are gone, the server runs as Dagster ships it.
"""

import sys
import warnings
from typing import Any

from dagster._cli import dev
from dagster._daemon import controller

BACKFILL_SECONDS = 1


def serve(arguments: list[str]) -> None:
    def start(command: list[str], **options: Any) -> Any:
        return start_as_it_is([__spec__.name if word == "dagster._daemon" else word for word in command], **options)

    start_as_it_is: Any = vars(dev).get("open_ipc_subprocess")
    vars(dev)["open_ipc_subprocess"] = start
    warnings.filterwarnings("ignore", "Function `dev_command` is superseded")  # Its successor is another package.
    dev.dev_command(arguments)


def run_daemon() -> None:
    from dagster._daemon.cli import main

    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = BACKFILL_SECONDS
    main()


if __name__ == "__main__":
    run_daemon() if sys.argv[1] == "run" else serve(sys.argv[1:])
