"""Each way in, on a small and a large corpus, and start-up."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from bench import COMMAND, PYTHON, WITHOUT_DAGSTER, Bench
from measure import BIN, HERE, measure, start_cold, table

LAUNCH = """mutation { launchRun(executionParams: {
    selector: {repositoryLocationName: "tok_assets.definitions", repositoryName: "__repository__", jobName: "build"},
    executionMetadata: {tags: [{key: "dagster/partition", value: "c"}]}
}) { ... on LaunchRunSuccess { run { runId } } } }"""


def interfaces(bench: Bench) -> None:
    dagster, module = BIN / "dagster", ("-m", "tok_assets.definitions")
    ways = {
        "Without Dagster": WITHOUT_DAGSTER,
        "`tok-assets build`": (COMMAND, "build"),
        "`dagster asset materialize`": (
            dagster,
            "asset",
            "materialize",
            *module,
            "--select",
            "*",
            "--partition",
            "c",
        ),
    }
    rows: dict[str, list[object]] = {name: [] for name in (*ways, "`tok_assets.pack`, tokens only")}
    in_ui: list[object] = []
    for source in (HERE.parent / "data/corpora/speeches", bench.inputs.get("prose")):
        bench.configure({"c": source}, "[refresh]\ninterval_seconds = 3600\n")
        texts = f"(json.loads(line)['text'] for path in glob.glob('{source}/*') for line in open(path, 'rb'))"
        tokenizer = f"tok_assets.load_tokenizer('{bench.tokenizer()}')"
        code = f"import glob, json, tok_assets; tok_assets.pack({texts}, {tokenizer}, '{bench.out}/c.h5')"
        for row, command in zip(rows.values(), (*ways.values(), (PYTHON, "-c", code)), strict=True):
            row.append(bench.cold([source], *command).seconds)
        in_ui.append(_run_from_ui(bench, source))
    rows["A run from the UI, with its wait in the queue"] = in_ui
    table("Each way in", ["Seconds", "0.4 MB", "275 MB"], [[name, *row] for name, row in rows.items()])
    starts = {
        "`tok-assets --help`": (COMMAND, "--help"),
        "`import tok_assets`": (PYTHON, "-c", "import tok_assets"),
        "the same, with the reader": (PYTHON, "-c", "import tok_assets; tok_assets.open"),
        "`import numpy, h5py`": (PYTHON, "-c", "import numpy, h5py"),
    }
    table(
        "Start-up",
        ["", "Seconds"],
        [[name, min(measure(*command).seconds for _ in range(3))] for name, command in starts.items()],
    )


def _run_from_ui(bench: Bench, source: Path) -> float:
    """From the request that the UI's button sends to the run's success."""
    start_cold([bench.out], [])
    with _ui(bench) as ask:
        start_cold([], [source], settle=True)
        started = time.perf_counter()
        run_id = ask(LAUNCH)["launchRun"]["run"]["runId"]
        status = ""
        while status != "SUCCESS":
            time.sleep(0.25)
            status = ask(f'{{ runOrError(runId: "{run_id}") {{ ... on Run {{ status }} }} }}')["runOrError"]["status"]
            assert status != "FAILURE"
        return time.perf_counter() - started


@contextmanager
def _ui(bench: Bench) -> Iterator[Callable[[str], Any]]:
    """A function that sends GraphQL to `tok-assets ui`, once its daemon is running."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(query: str) -> Any:
        body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, headers)) as reply:
            return json.load(reply)["data"]

    def is_ready() -> bool:
        with suppress(OSError):
            health = ask("{ instance { daemonHealth { allDaemonStatuses { required healthy } } } }")["instance"]
            return all(each["healthy"] for each in health["daemonHealth"]["allDaemonStatuses"] if each["required"])
        return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([COMMAND, "ui", "--port", str(port)], cwd=bench.home, **quiet) as server:
        try:
            while not is_ready():
                assert server.poll() is None
                time.sleep(1)
            yield ask
        finally:
            family = psutil.Process(server.pid).children(recursive=True)
            server.terminate()
            psutil.wait_procs(family)
