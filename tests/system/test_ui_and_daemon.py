"""`tok-assets ui`: the real web server in headless Chromium, and the real daemon."""

import re
from contextlib import suppress

import psutil
import pytest
from browser import Ui
from inspection import instance_of
from processes import free_ports, is_listening, members_of, started, wait_for
from support import BIN, BYTES, jsonl

from tok_assets.defs.names import Names

MARKUP = "<b>bold</b> ![picture](x.png)"


@pytest.mark.slow
def test_the_ui_tells_the_truth_and_the_daemon_refreshes(project, page, cli):
    """One test, since the server takes longer to start than any part takes."""
    settings = f'{BYTES}[refresh]\ninterval_seconds = 2\n[corpus.skips]\non_error = "skip"\n'
    project.configure(settings).write({"first/1.txt": MARKUP, "skips.jsonl": jsonl("two") + b"{broken\n[3]\n"})
    cli("init")
    cli("build")
    [port], requested = free_ports(), []
    page.on("request", lambda request: requested.append(request.url))
    url = f"http://127.0.0.1:{port}"

    as_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", BIN / "tok-assets", "ui", "--port", port]
    with (
        started(as_background_job, project.root / "ui.log", cwd=project.root) as server,
        instance_of(project) as instance,
    ):
        wait_for(lambda: is_listening(port) or server.poll() is not None, "the web server", pause=0.3)
        assert f"Port {port} cannot be used" in cli("ui", "--port", str(port), code=1)
        assert listening_addresses(server) <= {"127.0.0.1", "::1"}
        ui = Ui(page, url, instance)
        for part in (
            a_warning_outlasts_the_daemons_refresh_of_another_corpus,
            with_the_sensor_off_observing_and_reloading_show_changes,
            materializing_all_for_one_partition_leaves_one_vocabulary,
        ):
            part(project, ui, cli)
        assert [each for each in requested if not each.startswith((url, "data:", "blob:"))] == []
        assert not (project.out / "dagster" / ".telemetry").exists()

        page.close()
        server.terminate()
        wait_for(lambda: not members_of(server), "every process to end", pause=0.3)
    assert not re.search("Warning|DEBUG|BackfillDaemon", server.said())


def a_warning_outlasts_the_daemons_refresh_of_another_corpus(project, ui, cli):
    project.write({"first/2.txt": "dropped in"})
    wait_for(lambda: sum(run.is_success for run in ui.instance.get_runs()) == 2, "the daemon's refresh", pause=0.5)
    assert project.documents("first") == [MARKUP, "dropped in"]
    ui.sees("/assets/corpus?view=checks&checkDetail=no_skipped_records", re.compile("^Failed$"))
    ui.page.get_by_role("tab", name="Partitions").last.click()
    ui.page.get_by_text("Failed (1)").wait_for()
    ui.page.get_by_text("skips", exact=True).locator("visible=true").last.click()
    ui.page.get_by_text("2 records or files were skipped (skips.jsonl:2: broken JSON").wait_for()
    ui.sees("/assets/corpus?view=partitions&partition=first", "Materialized (2)", MARKUP)
    ui.row("document lengths").get_by_text("Show Markdown").click()
    ui.page.wait_for_function("() => document.querySelector('img[alt=\"Documents by length\"]')?.naturalWidth")


def with_the_sensor_off_observing_and_reloading_show_changes(project, ui, cli):
    ui.sees("/automation", "sources_changed")
    ui.page.locator("label:has(input:checked)").click()
    wait_for(
        lambda: [state.status.value for state in ui.instance.all_instigator_state()] == ["STOPPED"],
        "the sensor to stop",
    )
    project.write({"first/3.txt": "qzx " * 900, "new.txt": "A newcomer."})
    ui.sees("/assets/source")
    ui.launch("Observe")
    ui.sees("/assets/corpus?view=partitions&partition=first", "Unsynced", "Missing (1)")

    project.write({"newer.txt": "Another."})
    ui.sees("/asset-groups")
    ui.click("Reload definitions")
    wait_for(lambda: "newer" in ui.instance.get_dynamic_partitions(Names().partitions), "the reload", pause=0.3)
    ui.page.get_by_text(re.compile("reloaded")).first.wait_for()


def materializing_all_for_one_partition_leaves_one_vocabulary(project, ui, cli):
    earlier = project.read("rank_map.h5")["vocabulary"]
    ui.sees("/asset-groups", "rank_map")
    ui.launch("Materialize all", "first")
    assert project.read("adaptive/skips.h5")["vocabulary"] == project.read("rank_map.h5")["vocabulary"] != earlier
    assert "skips: verified" in cli("verify")
    ui.sees("/assets/adaptive?view=partitions&partition=skips", "Materialized (4)", "Latest materialization")
    assert not ui.page.get_by_text("Unsynced").count()
    texts = [MARKUP, "dropped in", "qzx " * 900, "two", "A newcomer.", "Another."]
    n_tokens = sum(len(text) + 1 for text in texts)  # A token for each byte, and the separator.
    ui.sees("/assets/counts?view=overview")
    ui.row("all corpora: tokens").get_by_text(re.compile(f"^({n_tokens}|{n_tokens:,})$")).wait_for()


def listening_addresses(server):
    addresses = set()
    for member in members_of(server):
        with suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in member.net_connections() if each.status == psutil.CONN_LISTEN}
    return addresses
