"""The example in docs/dagster.md that merges the assets into a team's own Definitions."""

import os
import re

from support import REPOSITORY, jsonl


def test_a_downstream_asset_receives_a_reader(project):
    [example] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "dagster.md").read_text(), re.DOTALL)
    (project.root / "team.py").write_text(example)
    project.write({"a.jsonl": jsonl("one", "three"), "b.txt": "four"}).build()
    project.write({"b.txt": "eleven"})

    # Dagster's default executor gives each step a process, so the lock passes from one to the next.
    command = [
        "asset",
        "materialize",
        "-f",
        "team.py",
        "--select",
        "corpus,tokens,longest_document",
        "--partition",
        "b",
    ]
    done = project.command(*command, program="dagster", env=os.environ | {"HOME": str(project.root)})

    assert "b: the longest document has 6 tokens" in done.said
