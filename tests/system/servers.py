"""A real S3 server and a real Dask cluster, as processes of their own on loopback."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from processes import free_ports, is_listening, program, started, wait_for

KEYS = {"key": "test", "secret": "test"}
PUBLIC = ["Read:public", "List:public"]  # What anyone may do with the bucket of that name.
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def s3_server(folder):
    """Yields its port."""
    pytest.importorskip("s3fs")
    weed = program("weed", "SeaweedFS, an S3 server")
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, {"name": "anonymous", "actions": PUBLIC}]}))
    flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=16"]
    options += ["-dir=.", "-volume.max=100", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
    command = [weed, "server", *options, *(f"{flag}={port}" for flag, port in ports.items())]
    with started(command, folder / "weed.log", cwd=folder, env=os.environ | {"HOME": str(folder)}) as server:
        wait_for(lambda: is_listening(ports["-s3.port"]) or server.poll() is not None, "the S3 server")
        assert server.poll() is None, server.said()
        yield ports["-s3.port"]
    for port in ports.values():
        for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):  # It makes these whatever its folder is.
            leftover.unlink()


@contextmanager
def dask_cluster(folder, n_workers=2):
    """Yields the scheduler's address, its process, and the workers' processes."""
    pytest.importorskip("distributed")
    [port] = free_ports()
    address = f"tcp://127.0.0.1:{port}"
    worker = [*DASK, "worker", address, *LOOPBACK, "--no-nanny", "--nthreads", 2, "--local-directory", folder]
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            started([*DASK, "scheduler", *LOOPBACK, "--port", port], folder / "log", cwd=folder)
        )
        workers = [stack.enter_context(started(worker, folder / f"{at}.log", cwd=folder)) for at in range(n_workers)]
        wait_for(lambda: is_listening(port), "the scheduler")
        wait_for(lambda: all("Registered to" in each.said() for each in workers), "the workers")
        yield address, scheduler, workers
