"""Real runs of a few steps under transformers and accelerate, with tiny random models."""

import json
import os
import re
import subprocess
import sys
from itertools import pairwise

import accelerate_run
import pytest
import torch
from accelerate import Accelerator, PartialState, skip_first_batches
from accelerate.state import AcceleratorState
from support import REPOSITORY, SEPARATOR, Project, jsonl, prose
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

import tok_assets

LINES = [f"line {number:04}" for number in range(62)]
TEXTS = [text for n_words in (1, 3, 7, 20) for text in prose(30, n_words, n_words)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("runs"))
    project.write({"lines.jsonl": jsonl(*LINES), "spanish.jsonl": jsonl(*TEXTS)}).build()
    return project


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """accelerate keeps its state in its classes. One thread is fastest for models of this size."""
    torch.set_num_threads(1)
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def tiny_model(attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=SEPARATOR + 1, initializer_range=0.3, **sizes)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def loss_one_by_one(model, sequences):
    sequences = [torch.tensor([ids]) for ids in sequences if len(ids) > 1]
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in sequences)
    return total / sum(ids.numel() - 1 for ids in sequences)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_packed_rows_loss_is_that_of_its_documents_one_by_one(built, attention):
    model = tiny_model(attention)
    loader = tok_assets.Loader(built.out / "tokens/spanish.h5", 200, 6, packing="whole", as_dict=True)
    batch = next(iter(loader.torch()))
    documents = [[*TEXTS[number].encode(), SEPARATOR] for row in loader.explain(0) for number in row.documents]
    assert len(documents) > 12
    expected = pytest.approx(loss_one_by_one(model, documents), rel=1e-5)
    assert model(**batch, use_cache=False).loss.item() == expected
    assert model(batch["input_ids"], labels=batch["labels"]).loss.item() != expected


def test_a_windows_loss_is_that_of_its_pieces_one_by_one(built):
    model = tiny_model()
    batch = next(iter(tok_assets.Loader(built.out / "tokens/spanish.h5", 100, 4, as_dict=True).torch()))
    pieces = [
        row[start:stop]
        for row in batch["input_ids"].tolist()
        for start, stop in pairwise([0, *(at + 1 for at, token in enumerate(row) if token == SEPARATOR), len(row)])
    ]
    assert model(**batch, use_cache=False).loss.item() == pytest.approx(loss_one_by_one(model, pieces), rel=1e-5)


def test_trainer_learns_from_the_dataset_and_keeps_documents_apart(built, tmp_path):
    model, rows = tiny_model(), tok_assets.dataset(built.out / "tokens/lines.h5", 48, packing="whole")
    expected = loss_one_by_one(model, [[*line.encode(), SEPARATOR] for line in LINES])
    options = {"max_steps": 6, "learning_rate": 0.02, "logging_steps": 1, "save_strategy": "no", "report_to": "none"}
    arguments = TrainingArguments(tmp_path, per_device_train_batch_size=len(rows), use_cpu=True, **options)
    trainer = Trainer(model, arguments, train_dataset=rows, data_collator=rows.collate)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[0] == pytest.approx(expected, rel=1e-4)
    assert losses[-1] < losses[0] - 1


def test_collate_keeps_documents_apart_under_flash_attention(built, monkeypatch):
    """The kernels need a GPU, so plain attention stands in for them. transformers still chooses which one to call."""

    def whole(*states, **_):
        states = (each.transpose(-3, -2) for each in states)
        return torch.nn.functional.scaled_dot_product_attention(*states, is_causal=True).transpose(-3, -2)

    def in_pieces(*states, cu_seqlens_q, **_):
        return torch.cat([whole(*(each[a:b] for each in states)) for a, b in pairwise(cu_seqlens_q.tolist())])

    model, rows = tiny_model(), tok_assets.dataset(built.out / "tokens/lines.h5", 48, packing="whole")
    expected = pytest.approx(loss_one_by_one(model, [[*line.encode(), SEPARATOR] for line in LINES]), rel=1e-5)
    kernels = (whole, in_pieces, None, None, None), [lambda **_: {}] * 2
    monkeypatch.setattr("transformers.modeling_flash_attention_utils.lazy_import_flash_attention", lambda *_: kernels)
    model.config._attn_implementation = "flash_attention_2"
    batch = rows.collate(list(rows))
    assert model(**batch, use_cache=False).loss.item() == expected
    assert model(**{key: batch[key] for key in rows[0]}, use_cache=False).loss.item() != expected


def test_accelerate_on_one_process_resumes_and_sees_every_row_once(built):
    assert sorted(accelerate_run.train(built.root)["seen"]) == LINES


@pytest.mark.slow
def test_accelerate_on_two_processes_resumes_and_sees_every_row_once(built):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, accelerate_run.__file__, built.root]
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | shared | {"RANK": n, "LOCAL_RANK": n})
        for n in "01"
    ]
    try:
        first, second = (json.loads(process.communicate(timeout=200)[0].splitlines()[-1]) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert first["processes"] == 2 and first["weights"] == second["weights"]
    assert len(first["seen"]) == len(second["seen"])
    assert sorted(first["seen"] + second["seen"]) == LINES


def test_prepared_batches_go_to_the_accelerators_device(built):
    accelerator, loader = Accelerator(cpu=True), tok_assets.Loader(built.out / "tokens/lines.h5", 10, 3)
    PartialState().device = torch.device("meta")
    assert next(iter(loader.torch())).inputs.device.type == "cpu"
    batches = accelerator.prepare(loader.torch())
    assert next(iter(batches)).inputs.device.type == "meta"
    with pytest.raises(tok_assets.UserError, match="skip_first_batches"):
        next(iter(skip_first_batches(batches, 2)))


def test_the_manuals_snippets_run(built, monkeypatch):
    monkeypatch.chdir(built.root)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/rows.md").read_text(), re.DOTALL):
        exec(snippet, names)
    assert names["loader"].step == names["trainer"].state.global_step == 5
