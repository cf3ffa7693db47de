"""The example in docs/dagster.md that merges the assets into a team's own Definitions."""

import fcntl
import os
import re

import dagster as dg
import pytest
from inspection import instance_of
from support import REPOSITORY, TRAINED, jsonl, prose

from tok_assets import dagster_definitions
from tok_assets.defs.abandoned import PROCESS_TAG
from tok_assets.defs.home import dagster_home
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import sync_partitions


@pytest.mark.slow
def test_a_downstream_asset_receives_a_reader(project):
    [example] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "dagster.md").read_text(), re.DOTALL)
    (project.root / "team.py").write_text(example)
    project.write({"a.jsonl": jsonl("one", "three"), "b.txt": "eleven"}).build()

    # Dagster's default executor gives each step a process.
    command = [
        "asset",
        "materialize",
        "-f",
        "team.py",
        "--select",
        "tokens,longest_document",
        "--partition",
        "b",
    ]
    done = project.command(*command, program="dagster", env=os.environ | {"HOME": str(project.root)})

    assert "b: the longest document has 6 tokens" in done.said


def test_an_asset_over_all_partitions_receives_a_dict(project):
    project.write({"only.txt": "text"}).build()

    @dg.asset
    def sizes(adaptive: dict):
        return {name: reader.n_tokens for name, reader in adaptive.items()}

    definitions = dg.Definitions.merge(dagster_definitions(project.root / "tok-assets.toml"), dg.Definitions([sizes]))
    with dg.DagsterInstance.ephemeral() as instance:
        sync_partitions(instance, Names(), ["only"])
        job = definitions.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(instance=instance, asset_selection=[sizes.key])
    assert result.output_for_node("sizes") == {"only": 5}


def test_two_tokenizers_share_definitions_and_a_teams_asset_runs_without_the_lock(project):
    project.write({"a.jsonl": jsonl(*prose(30))})
    (project.root / "bpe.toml").write_text(f'{TRAINED}[paths]\nbuild = "bpe"\n')
    plain = dagster_definitions(project.root / "tok-assets.toml", prefix="plain")
    bpe = dagster_definitions(project.root / "bpe.toml", prefix="bpe")

    @dg.asset(ins={"tokens": dg.AssetIn(key_prefix="plain"), "tokenizer": dg.AssetIn(key_prefix="bpe")})
    def sizes(tokens, tokenizer):
        for folder in project.out, project.root / "bpe":
            with (folder / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return tokens.vocab_size, tokenizer.vocab_size

    definitions = dg.Definitions.merge(plain, bpe, dg.Definitions([sizes]))
    dg.Definitions.validate_loadable(definitions)
    with dg.DagsterInstance.ephemeral() as instance:
        sync_partitions(instance, Names("plain"), ["a"])
        assert (
            definitions.resolve_job_def("plain_build").execute_in_process(instance=instance, partition_key="a").success
        )
        job = definitions.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(
            instance=instance, asset_selection=[dg.AssetKey(["bpe", "tokenizer"]), sizes.key]
        )
        assert instance.get_materialized_partitions(dg.AssetKey(["bpe", "adaptive"])) == {"a"}
    assert result.output_for_node("sizes") == (257, 600)


@pytest.mark.slow
def test_a_run_with_a_process_for_each_step_is_not_taken_for_killed(project):
    """Each step looks for abandoned runs, after the process of the step before it has ended."""
    (project.root / "team.py").write_text('import tok_assets\ndefs = tok_assets.dagster_definitions("tok-assets.toml")')
    project.write({"a.txt": "one"}).build()
    home = dagster_home(project.write({"a.txt": "two"}).open_run().settings)
    command = ["asset", "materialize", "-f", "team.py", "--select", "+tokens", "--partition", "a"]
    project.command(*command, program="dagster", env=os.environ | {"DAGSTER_HOME": str(home)})
    with instance_of(project) as instance:
        [run] = instance.get_runs()
        assert run.is_success and not instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_FAILURE)
        assert run.tags[PROCESS_TAG].startswith(run.run_id)
    assert project.documents("a") == ["two"]
