"""The example in docs/dagster.md that merges the assets into a team's own Definitions."""

import os
import re

import dagster as dg
from support import REPOSITORY, jsonl

from tok_assets import dagster_definitions
from tok_assets.defs.names import Names
from tok_assets.defs.partitions import sync_partitions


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
