"""`tok-assets ui`: the real web server in headless Chromium, and the real daemon."""

import re
from contextlib import suppress

import psutil
import pytest
from inspection import instance_of
from processes import PATIENCE_SECONDS, free_ports, is_listening, members_of, program, started, wait_for
from support import BIN, BYTES

MARKUP = "<b>bold</b> ![picture](x.png)"
CHROMIUM_FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium", "a browser")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1800, "height": 1000}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield page


def test_the_ui_materializes_and_the_daemon_refreshes(project, page):
    """One test, since the server takes longer to start than either part takes."""
    project.configure(f"{BYTES}[refresh]\ninterval_seconds = 2\n").write({"a/1.txt": MARKUP, "b.txt": "two"})
    project.command("init")
    project.command("build")
    [port], requested = free_ports(), []
    page.on("request", lambda request: requested.append(request.url))
    url = f"http://127.0.0.1:{port}"

    as_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", BIN / "tok-assets", "ui", "--port", port]
    with started(as_background_job, project.root / "ui.log", cwd=project.root) as server:
        wait_for(lambda: is_listening(port) or server.poll() is not None, "the web server", pause=0.3)
        assert f"Port {port} cannot be used" in project.command("ui", "--port", str(port), code=1).stderr
        assert listening_addresses(server) <= {"127.0.0.1", "::1"}
        project.write({"a/2.txt": "dropped in"})
        wait_for(lambda: len(project.ids("a", "adaptive")) == 2, "the daemon's refresh", pause=0.5)
        assert project.documents("a") == [MARKUP, "dropped in"]

        page.goto(f"{url}/asset-groups")
        for asset in ("corpus", "tokenizer", "tokens", "counts", "rank_map", "adaptive"):
            page.get_by_text(asset, exact=True).first.wait_for()

        page.goto(f"{url}/assets/corpus?view=partitions&partition=a")
        page.get_by_text("Materialized (2)").wait_for()  # `b` by the command alone.
        page.get_by_text(MARKUP).first.wait_for()
        page.wait_for_function("() => document.querySelector('img[alt=\"Documents by length\"]')?.naturalWidth")

        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name=re.compile("Launch 1 run")).click()
        with instance_of(project) as instance:
            [run] = wait_for(lambda: [run for run in instance.get_runs() if run.job_name.startswith("__")], "the run")
        page.goto(f"{url}/runs/{run.run_id}")
        page.get_by_text("Success", exact=True).first.wait_for()
        assert run.tags["dagster/partition"] == "a"
        assert [each for each in requested if not each.startswith((url, "data:", "blob:"))] == []
        assert not (project.out / "dagster" / ".telemetry").exists()

        page.close()
        server.terminate()
        wait_for(lambda: not members_of(server), "every process to end", pause=0.3)
    assert "Warning" not in server.said()


def listening_addresses(server):
    addresses = set()
    for member in members_of(server):
        with suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in member.net_connections() if each.status == psutil.CONN_LISTEN}
    return addresses
