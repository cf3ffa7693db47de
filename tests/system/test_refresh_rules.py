"""The rules of `refresh`, `status` and `clean`, through the command's own entry point."""

import json
import shutil

import dagster as dg
import pytest
from inspection import failed_checks, instance_of, materialization, metadata, overwrite
from support import BYTES, TRAINED, jsonl, prose

from tok_assets import dagster_definitions
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import range_tags, sync_partitions


def status(cli):
    return json.loads(cli("status", "--json"))


def test_refresh_hands_over_then_keeps_ids_and_stops_at_new_settings(project, cli):
    project.configure(TRAINED).write({"a/1.jsonl": jsonl(*prose(30))})
    assert status(cli)["corpora"]["a"]["assets"]["tokens"] == {"current": False, "reason": "not built"}
    assert "this is a build" in cli("refresh")
    assert "Everything is up to date." in cli("refresh")
    before = project.outputs()

    project.write({"a/2.jsonl": jsonl("qzx " * 3000), "b.txt": "A newcomer."})
    assert "corpus, curated, tokens, counts, adaptive: new: 2.jsonl" in cli("status")
    assert "warning: a: the head cluster covers" in cli("refresh", "a")
    now = status(cli)
    assert {name: corpus["current"] for name, corpus in now["corpora"].items()} == {"a": True, "b": False}
    assert "a build would refit it" in now["shared"]["tokenizer"]["reason"]
    assert len(project.ids("a", "adaptive")) == 31
    assert all(project.outputs()[name] == before[name] for name in ("tokenizer.json", "rank_map.h5"))

    refreshed = project.outputs()
    for settings in (TRAINED.replace("600", "500"), f"{TRAINED}[adaptive]\ncutoffs = [7, 70]\n"):
        project.configure(settings)
        assert "from other settings, and only a build may change" in cli("refresh", code=1)
        assert project.outputs() == refreshed


@pytest.mark.slow
def test_a_failing_corpus_holds_back_no_other(project, cli):
    project.write({f"{name}/1.jsonl": jsonl(*prose(4)) for name in "abcd"}).write({"c/2.txt": "tiny"}).build()
    project.write({f"{name}/2.jsonl": jsonl("more") for name in "ad"} | {"b/2.jsonl": '{"text": "cut'})
    (project.corpora / "c" / "1.jsonl").unlink()
    before = project.outputs()

    said = cli("refresh", code=1)

    assert "b/2.jsonl:1" in said
    assert "The corpus `c` is kept as it was. Its source has shrunk" in said
    assert [project.documents(name)[-1] for name in "ad"] == ["more", "more"]
    assert all(project.outputs()[f"adaptive/{name}.h5"] == before[f"adaptive/{name}.h5"] for name in "bc")
    with instance_of(project) as instance:
        failed = instance.event_log_storage.get_latest_asset_partition_materialization_attempts_without_materializations
        assert [set(failed(dg.AssetKey(asset))) for asset in ("corpus", "adaptive")] == [{"b", "c"}] * 2
        for asset in ("tokens", "counts", "adaptive"):
            version = materialization(instance, asset, "d").tags["dagster/data_version"]
            assert version == project.read(f"{asset}/d.h5")["fingerprint"]

    (project.corpora / "b" / "2.jsonl").unlink()
    cli("build")
    assert project.documents("c") == ["tiny"]


def test_a_removed_corpus_is_kept_until_clean(project, cli):
    project.write({"a.txt": "aaa", "gone/1.txt": "zzzz", "gone/2.txt": "z"}).build()
    shutil.rmtree(project.corpora / "gone")
    (project.out / "tokens" / "notes.txt").write_text("not ours")

    assert "1 source removed: gone" in cli("refresh")
    assert "The source of the corpus `gone` is missing" in cli("refresh", "gone", code=1)
    assert status(cli)["removed"] == ["gone"]
    cli("build")
    assert project.read("rank_map.h5")["counts"][ord("z")] == 0
    assert project.documents("gone") == ["zzzz", "z"]

    assert "Deleted the outputs of: gone." in cli("clean")
    assert not list(project.out.rglob("gone*"))
    assert project.documents("a") == ["aaa"]
    assert (project.out / "tokens" / "notes.txt").exists()


@pytest.mark.slow
def test_exports_are_kept_current(project, cli):
    project.write({"a.txt": "abc", "b.txt": "de"}).build()
    project.configure(f'{BYTES}[export]\nformats = ["megatron"]\n')
    folder = project.out / "exports" / "megatron"

    def exported_ids():
        return sum(path.stat().st_size for path in folder.glob("*.bin")) // 2

    assert not status(cli)["shared"]["export_megatron"]["current"]
    assert "Exported as megatron" in cli("refresh")
    assert exported_ids() == 7
    project.write({"b.txt": "defg"})
    assert not status(cli)["shared"]["export_megatron"]["current"]
    cli("refresh")
    assert exported_ids() == 9
    next(folder.glob("*.bin")).unlink()
    cli("refresh")
    assert exported_ids() == 9
    assert status(cli)["shared"]["export_megatron"]["current"]


def test_warnings_reach_the_terminal_and_dagster(project, cli):
    project.configure(on_error="skip").write({"a.jsonl": jsonl("same", "same", "\x1b[2J <b>") + b"{broken\n"})
    said = cli("build")
    assert "warning: a: 1 records or files were skipped" in said
    assert "warning: a: 33% of the documents are repeats" in said
    with instance_of(project) as instance:
        assert metadata(instance, "corpus", "a")["skipped"] == 1
        assert failed_checks(instance) == {"no_skipped_records": "WARN", "few_repeated_documents": "WARN"}


@pytest.mark.parametrize(
    ("file", "dataset", "index", "value", "check"),
    [
        ("tokens/a.h5", "tokens", 0, 7, "separators_in_place"),
        ("tokens/a.h5", "tokens", 2, 999, "ids_in_range"),
        ("counts/a.h5", "counts", 0, 5, "counts_sum_to_length"),
        ("rank_map.h5", "map", 0, 0, "map_is_ordered_permutation"),
    ],
)
def test_a_blocking_check_stops_the_run_and_a_build_repairs(project, cli, file, dataset, index, value, check):
    project.write({"a.txt": "some text"}).build()
    good = project.outputs()
    overwrite(project.out / file, dataset, index, value)
    (project.out / "adaptive" / "a.h5").unlink()

    result = run_job(project, "build", "a")

    assert not result.success
    faults = {each.check_name: each.severity.value for each in result.get_asset_check_evaluations() if not each.passed}
    assert faults[check] == "ERROR"
    assert not (project.out / "adaptive" / "a.h5").exists()
    project.build()
    assert project.outputs() == good


def test_a_refresh_of_a_range_goes_on_past_a_failure_and_reports_the_others(project):
    project.write({"a.jsonl": jsonl("one"), "b.txt": "two"}).build()
    project.write({"a.jsonl": "{broken and long enough", "b.txt": "three"})

    result = run_job(project, "refresh", "a", "b")

    assert not result.success
    assert project.documents("b") == ["three"]
    reported = {(event.asset_key.path[0], event.partition) for event in result.get_asset_materialization_events()}
    reported -= {("tokenizer", None)}  # This instance had not heard of it.
    assert reported == {(asset, "b") for asset in ("corpus", "curated", "tokens", "counts", "adaptive")}


def test_a_fit_for_one_partition_reports_the_others_once(project):
    project.configure(TRAINED).write({"a.jsonl": jsonl(*prose(30)), "b.txt": "two"})
    events = run_job(project, "build", "a").get_asset_materialization_events()
    assert sorted(event.asset_key.path[0] for event in events if event.partition == "b") == [
        "adaptive",
        "corpus",
        "counts",
        "curated",
        "tokens",
    ]


def test_files_from_the_history_pin_the_earlier_ids(project):
    project.configure(TRAINED).write({"a.jsonl": jsonl(*prose(30))}).build()
    earlier = project.ids("a", "adaptive")
    project.write({"b.txt": "qzx " * 3000}).build()
    assert project.ids("a", "adaptive") != earlier

    rank_map, tokenizer = sorted((project.out / "history").iterdir())
    project.configure(f'[tokenizer]\nload = "{tokenizer}"\n[adaptive]\nload = "{rank_map}"\n').build()
    assert project.ids("a", "adaptive") == earlier


def run_job(project, job, *names):
    definition = dagster_definitions(project.root / "tok-assets.toml").resolve_job_def(job)
    with dg.DagsterInstance.ephemeral() as instance:
        sync_partitions(instance, Names(), list(names))
        return definition.execute_in_process(instance=instance, tags=range_tags(names), raise_on_error=False)
