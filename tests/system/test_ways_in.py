"""`tok-assets build` and `dagster asset materialize`, as real processes, and what they tell Dagster."""

import os
import re

import pytest
from inspection import clean_outputs, instance_of, metadata
from support import TRAINED, jsonl, prose

NAMES = ["año nuevo", "zoo"]


def fill(project):
    return project.configure(TRAINED).write(
        {"año nuevo/a.jsonl": jsonl(*prose(30, seed=1)), "zoo.jsonl": jsonl(*prose(20, seed=2))}
    )


def materialize(project, *arguments, **options):
    command = ["asset", "materialize", "-m", "tok_assets.definitions", "--select", "*", *arguments]
    return project.command(*command, program="dagster", env=os.environ | {"HOME": str(project.root)}, **options)


def test_build_is_quiet_and_records_each_partition(project, tmp_path_factory):
    done = fill(project).command("build", is_fresh=True)

    assert project.outputs() == clean_outputs(project, tmp_path_factory.mktemp("clean"))
    assert all(re.match(r"(Reading|Training|Encoding|Counting|Remapping): ", line) for line in done.stderr.splitlines())
    assert not re.search("DEBUG|dagster|[Ww]arning", done.said)
    assert re.search(r"año nuevo +train +30 .*data/build/adaptive/año nuevo\.h5", done.stdout)
    with instance_of(project) as instance:
        assert not instance.telemetry_enabled
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS"]
        for name, n_docs in zip(NAMES, (30, 20), strict=True):
            file = project.read(f"tokens/{name}.h5")
            shown = metadata(instance, "tokens", name)
            assert (shown["documents"], shown["tokens"], shown["share reused"]) == (n_docs, len(file["tokens"]), 0)
            assert shown["bytes per token"] == round(metadata(instance, "corpus", name)["bytes"] / shown["tokens"], 3)
            for asset in ("tokens", "counts", "adaptive"):
                assert (
                    metadata(instance, asset, name)["fingerprint"] == project.read(f"{asset}/{name}.h5")["fingerprint"]
                )
        assert metadata(instance, "tokenizer")["vocab_size"] == 600
        assert metadata(instance, "rank_map")["rank and frequency"].startswith("![Count by rank")


@pytest.mark.slow
def test_partitions_one_at_a_time_equal_a_build(project, tmp_path_factory):
    expected = clean_outputs(fill(project), tmp_path_factory.mktemp("clean"))
    materialize(project, "--partition", "zoo")
    assert project.outputs() == expected  # The run includes the fits, so it is a build.
    materialize(project, "--partition", "año nuevo")
    assert project.outputs() == expected


def test_a_range_equals_a_build_and_exports(project, tmp_path_factory):
    fill(project).configure(f'{TRAINED}[export]\nformats = ["megatron"]\n')
    materialize(project, "--partition-range", "año nuevo...zoo", is_fresh=True)
    assert project.outputs() == clean_outputs(project, tmp_path_factory.mktemp("clean"))
    n_tokens = sum(len(project.read(f"tokens/{name}.h5")["tokens"]) for name in NAMES)
    assert sum(path.stat().st_size for path in (project.out / "exports" / "megatron").glob("*.bin")) == 2 * n_tokens
