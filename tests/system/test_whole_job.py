"""A job from source to export, run from the UI on a Dask cluster, while its source in an S3 bucket changes."""

import io
import shutil

import fsspec
import pyarrow
import pyarrow.parquet
import pytest
from browser import Ui
from dagster import DagsterEventType
from inspection import instance_of, leftovers
from processes import free_ports, is_listening, started, wait_for
from servers import KEYS, dask_cluster
from support import BIN, BYTES, SAMPLE, Project, jsonl

from tok_assets.defs.names import Names

SETTINGS = f"""{BYTES}
[corpus.web]
source = "WEB/*.parquet"
where = "score >= 3"
filter = "own.py:keep"
keep_fields = ["score"]

[corpus.code]
format = "text"

[curate]
duplicates = "near"
decontaminate = true

[adaptive]
enabled = false  # A refresh keeps the first rank map, and a clean build would fit another.

[mix]
weights = {{ web = 0.2, code = 0.1, books = 0.7 }}
tokens = "30k"

[export]
formats = ["megatron"]

[refresh]
interval_seconds = 3600  # The test launches every run itself.
"""
FILTER = "def keep(texts): return [text != 'spam' for text in texts]"
QUESTION = "What is the eighth word of this short question?"
LETTER = (SAMPLE / "novel" / "01-letter-01.txt").read_text()
PAGES = [" ".join(f"word{page}x{word}" for word in range(40)) for page in range(8)]
DROPPED = ["spam", f"Quiz: {QUESTION} This.", PAGES[0], f"{LETTER} Posted by admin."]


def parquet(texts, low=()):
    """The texts in `low` get a score that the settings reject."""
    table = pyarrow.table({"text": [*texts, *low], "score": [4.5] * len(texts) + [1.5] * len(low)})
    pyarrow.parquet.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def bucket(s3_port, monkeypatch):
    """A client, with the bucket `job`. Processes that start afterwards find the server by their environment."""
    endpoint = f"http://127.0.0.1:{s3_port}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEYS["key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEYS["secret"])
    client = fsspec.filesystem("s3", endpoint_url=endpoint, **KEYS)
    client.mkdir("job")
    return client


@pytest.mark.slow
def test_the_job_ends_as_a_clean_local_build_does(project, bucket, page, cli, tmp_path_factory):
    files = {
        "books/letter.txt": LETTER,
        "code/own.py": FILTER,
        "code/package.json": "{}",
        "test.jsonl": jsonl(QUESTION),
    }
    (project.write(files).root / "own.py").write_text(FILTER)
    bucket.pipe({"job/a.parquet": parquet(PAGES[:3] + DROPPED, low=PAGES[3:4]), "job/b.parquet": parquet(PAGES[4:6])})

    with dask_cluster(tmp_path_factory.mktemp("dask"), n_workers=1) as (address, scheduler, _):
        project.configure(SETTINGS.replace("WEB", "s3://job") + f'[compute]\nscheduler = "{address}"\n')
        cli("init")  # It keeps the settings, and names the code location.
        [port] = free_ports()
        with started([BIN / "tok-assets", "ui", "--port", port], project.root / "ui.log", cwd=project.root) as server:
            wait_for(lambda: is_listening(port) or server.poll() is not None, "the web server", pause=0.3)
            with instance_of(project) as instance:
                wait_for(lambda: len(instance.get_dynamic_partitions(Names().partitions)) == 4, "the corpora", 0.3)
                ui = Ui(page, f"http://127.0.0.1:{port}", instance)
                for part in (a_build_applies_every_rule, a_broken_source_fails_alone, a_mended_source_is_taken):
                    part(project, ui, bucket)
        assert "Receive client connection" in scheduler.said()

    twin = Project(tmp_path_factory.mktemp("twin")).configure(SETTINGS.replace("WEB", "web"))
    shutil.copytree(project.corpora, twin.corpora, dirs_exist_ok=True)
    shutil.copy(project.root / "own.py", twin.root)
    bucket.get("job/*", f"{twin.root}/web/")
    twin.build()
    assert results(project) == results(twin)
    assert leftovers(project) == []


def a_build_applies_every_rule(project, ui, bucket):
    ui.sees("/locations/tok-assets/jobs/build")
    ui.launch("Materialize all", "All")
    assert project.documents("web") == PAGES[:3] + PAGES[4:6]
    dropped = pyarrow.parquet.read_table(project.out / "curated/web.dropped.parquet")["rule"].to_pylist()
    assert sorted(dropped) == ["contaminated", "duplicate", "filter", "near-duplicate", "where"]


def a_broken_source_fails_alone(project, ui, bucket):
    bucket.pipe({"job/b.parquet": parquet(PAGES[5:7]), "job/c.parquet": parquet(PAGES[7:])[:-20]})
    project.write({"code/new.py": "import this"})
    ui.sees("/locations/tok-assets/jobs/refresh")
    ui.launch("Materialize all", "All")
    ui.sees("/assets/tokens?view=partitions", "Failed (1)", "Materialized (3)")
    [failed] = (run for run in ui.instance.get_runs() if not run.is_success)
    assert "s3://job/c.parquet" in str(ui.instance.all_logs(failed.run_id, DagsterEventType.STEP_FAILURE))
    assert project.documents("web") == PAGES[:3] + PAGES[4:6] and "import this" in project.documents("code")


def a_mended_source_is_taken(project, ui, bucket):
    bucket.pipe("job/c.parquet", parquet(PAGES[7:]))
    ui.sees("/locations/tok-assets/jobs/refresh")
    ui.launch("Materialize all", "web")
    ui.sees("/assets/tokens?view=partitions", "Failed (0)", "Materialized (4)")
    assert project.documents("web") == PAGES[:3] + PAGES[5:]


def results(project):
    patterns = ("mix.json", "exports/megatron/[!.]*", "curated/*.parquet", "documents/*")
    files = {path.name: path.read_bytes() for pattern in patterns for path in project.out.glob(pattern)}
    assert {"mix.json", "train.bin", "train.idx", "test.bin", "web.dropped.parquet", "web.parquet"} <= files.keys()
    return files | project.outputs()
