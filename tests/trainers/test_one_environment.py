"""The commands, in an environment that has transformers and so tokenizers 0.x."""

import subprocess
import sys

import datasets
import pandas
import pytest
from support import TRAINED, jsonl, prose
from transformers import AutoTokenizer

import tok_assets


def test_no_requirement_conflicts_with_the_trainers():
    done = subprocess.run([sys.executable, "-m", "pip", "check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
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
    tokenizer = AutoTokenizer.from_pretrained(project.out)
    assert project.ids("a") == tokenizer(texts)["input_ids"]
    assert tokenizer.eos_token_id == project.read("tokens/a.h5")["separator"]


def test_pack_takes_a_column_and_refuses_a_table(project):
    tokenizer, path = tok_assets.load_tokenizer(project.root / "bytes.json"), project.root / "a.h5"
    dataset = datasets.Dataset.from_dict({"text": ["one", "two"]})
    for table in (pandas.DataFrame({"text": ["one", "two"]}), dataset, dataset.to_iterable_dataset()):
        with pytest.raises(tok_assets.UserError, match="is a table"):
            tok_assets.pack(table, tokenizer, path)
        assert tok_assets.pack(table["text"], tokenizer, path).text(1) == "two"
