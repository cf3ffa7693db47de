import os

import pytest
from hypothesis import HealthCheck, settings
from support import REPOSITORY, Project

from tok_assets.corpus import segments
from tok_assets.runtime import pool
from tok_assets.runtime.memory import collect_seldom
from tok_assets.runtime.tokenizers_library import IS_1X
from tok_assets.sources import division, streams
from tok_assets.tokenizer import encoder

os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
for name in ("DAGSTER_HOME", "TOK_ASSETS_CONFIG"):
    os.environ.pop(name, None)
os.environ["PYTHONPATH"] = str(REPOSITORY)  # Commands run this checkout, whichever one the environment has installed.

collect_seldom()  # As the command does. With torch and Dagster loaded, each full collection takes a second.

# `make test` runs twice: on tokenizers 1.x, and in the trainers' environment, where transformers needs 0.x.
collect_ignore = ["trainers" if IS_1X else "tokenizer/test_with_version_1x.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def shrink(monkeypatch):
    """Scales every size down, so that a few kilobytes make many blocks, slices, parts, batches and pieces."""

    def apply(part_bytes=256):
        monkeypatch.setattr(segments, "PART_BYTES", part_bytes)
        monkeypatch.setattr(streams, "BLOCK_BYTES", max(part_bytes // 2, 64))
        monkeypatch.setattr(division, "GROUP_BYTES", 4 * part_bytes)
        monkeypatch.setattr(division, "SLICE_BYTES", 4 * part_bytes)
        monkeypatch.setattr(division, "FILE_COST_BYTES", 16)
        monkeypatch.setattr(pool, "TASK_BYTES", 3 * part_bytes)
        monkeypatch.setattr(encoder, "PIECE_BYTES", part_bytes)

    return apply


def pytest_sessionfinish(session):
    """CI installs every browser and server, so a skipped test there is a test that was lost."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("TOK_ASSETS_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def cli(project, capfd, monkeypatch):
    """Runs a command in this process, which spares each call Dagster's start, and returns all that it printed."""
    from tok_assets.cli import run_command

    monkeypatch.chdir(project.root)

    def call(*arguments, code=0):
        returned = run_command(arguments)
        said = "".join(capfd.readouterr())
        assert returned == code, said
        return said

    return call
