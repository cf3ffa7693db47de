"""A real Dask scheduler and real workers, each a process of its own on loopback."""

import time
from contextlib import closing

import pytest
from large_builds import assert_finished, assert_whole, building, wait_for_file
from servers import dask_cluster
from support import BYTES, jsonl, prose

from tok_assets.runtime.cluster import Cluster

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(grown, tmp_path_factory):
    """The scheduler's process and the workers' processes. `grown` is set to use them."""
    with dask_cluster(tmp_path_factory.mktemp("dask")) as (address, scheduler, workers):
        grown.configure(f'{BYTES}[compute]\nscheduler = "{address}"\n')
        yield scheduler, workers


@pytest.mark.slow
def test_a_cluster_gives_the_local_arrays_though_a_worker_is_killed(grown, cluster):
    scheduler, workers = cluster
    grown.write({"bad.jsonl": "{broken"})
    assert "bad.jsonl:1" in grown.command("build", code=1).stderr.splitlines()[-1]
    (grown.corpora / "bad.jsonl").unlink()
    (grown.out / "tokens" / "a.h5").unlink()

    with building(grown) as process:
        wait_for_file(grown, process, "work/tokens-*/*.h5")
        workers[0].kill()
        assert process.wait(150) == 0, process.said()
    assert "Remove worker" in scheduler.said()
    assert "Traceback" not in process.said()
    assert_finished(grown)


@pytest.mark.slow
def test_a_cluster_takes_many_small_corpora(grown, cluster):
    corpora = {f"c{number}": prose(3, seed=number) for number in range(9)}
    grown.write({f"{name}.jsonl": jsonl(*texts) for name, texts in corpora.items()}).command("build")
    assert {name: grown.documents(name) for name in corpora} == corpora
    grown.command("verify")


@pytest.mark.slow
def test_a_cluster_masks_conversations(grown, cluster):
    template = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    settings = (grown.root / "tok-assets.toml").read_text()
    grown.configure(settings.replace("[compute]", f'chat_template = "{template}"\n[compute]'))
    grown.write({"c.jsonl": '{"prompt": "Hi", "completion": "Yes"}\n' * 2}).command("build")
    assert grown.read("adaptive/c.h5")["mask"].tolist() == [0, 0, 0, 0, 1, 1, 1, 1] * 2


@pytest.mark.slow
def test_a_lost_scheduler_is_one_plain_error(grown, cluster):
    with building(grown) as process:
        wait_for_file(grown, process, "work/tokens-*/*.h5")
        cluster[0].kill()
        assert process.wait(150) == 1, process.said()
    assert "Traceback" not in process.said(), process.said()
    assert "Check [compute] scheduler" in process.said().splitlines()[-1]
    assert_whole(grown)


class SlowToSend:
    def __reduce__(self):
        time.sleep(0.7)
        return str, ("sent",)


@pytest.mark.slow
def test_results_that_are_slow_to_fetch_arrive(tmp_path):
    """Dask fetches several results in one transfer, so giving up on one would lose the others too."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=4, processes=False, worker_dashboard_address="127.0.0.1:0", **options
        ) as local,
        closing(Cluster(local.scheduler_address)) as executor,
    ):
        results = []
        for _ in range(8):
            results.append(executor.submit(SlowToSend))
            time.sleep(0.1)
        assert [each.result(timeout=30) for each in results] == ["sent"] * 8
