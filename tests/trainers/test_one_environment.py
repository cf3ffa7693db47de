"""The commands, in an environment that has transformers and so tokenizers 0.x."""

import subprocess
import sys

from support import TRAINED, jsonl, prose
from transformers import PreTrainedTokenizerFast


def test_no_requirement_conflicts_with_the_trainers():
    done = subprocess.run([sys.executable, "-m", "pip", "check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_commands_work_and_give_the_ids_of_transformers(project):
    texts = prose(30)
    project.configure(TRAINED).write({"a.jsonl": jsonl(*texts)})
    for command in (
        "inspect",
        "build",
        "status",
        "verify",
        "refresh",
        "show a 0",
        "export nanogpt --out nano",
        "clean",
    ):
        project.command(*command.split())
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(project.out / "tokenizer.json"))
    assert project.ids("a") == tokenizer(texts)["input_ids"]
