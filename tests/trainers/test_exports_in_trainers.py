"""Each export, read by its trainer's own code."""

from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import transformers
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split
from support import TRAINED, Project, jsonl, prose
from training_files import SEP, write_file
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions

TEXTS = prose(24, n_words=8)


@pytest.mark.parametrize(("vocab_size", "id_bytes"), [(259, 2), (70_000, 4)])
def test_megatron_and_datatrove_read_every_document(tmp_path, vocab_size, id_bytes):
    docs = [[vocab_size - 1, 1, 2], [], [3] * 10, [4, 5]]
    file = write_file(tmp_path / "a.h5", docs, vocab_size=vocab_size)
    for format in "megatron", "datatrove":
        export(format, [file.path], tmp_path / format, ExportOptions(shuffle="no"))
    megatron = IndexedDataset(str(tmp_path / "megatron/train"))
    assert [megatron[index].tolist() for index in range(len(megatron))] == [[*doc, SEP] for doc in docs]
    assert megatron.document_indices.tolist() == [0, 1, 2, 3, 4]
    windows = DatatroveFolderDataset(str(tmp_path / "datatrove/train"), 9, token_size=id_bytes, return_positions=True)
    assert len(windows) == 1
    assert windows[0]["input_ids"].tolist() == [vocab_size - 1, 1, 2, SEP, SEP, 3, 3, 3, 3, 3]
    assert windows[0]["positions"].tolist() == [0, 1, 2, 3, 0, 0, 1, 2, 3, 4]


def test_megatron_sees_every_document_after_an_export_has_changed(tmp_path):
    def export_and_read(n_docs):
        """Document `n` is the id `n`, nine times."""
        file = write_file(tmp_path / "a.h5", [[number] * 9 for number in range(n_docs)])
        export("megatron", [file.path], tmp_path / "out", ExportOptions())
        tokenizer = SimpleNamespace(vocab_size=259, eod=SEP, unique_identifiers={"name": "bytes"})
        flags = dict.fromkeys(["reset_position_ids", "reset_attention_mask", "eod_mask_loss"], False)
        config = GPTDatasetConfig(
            random_seed=0, sequence_length=4, blend=([prefix], None), split="1,0,0", tokenizer=tokenizer, **flags
        )
        samples = GPTDataset(
            IndexedDataset(prefix), prefix, np.arange(n_docs, dtype=np.int32), None, Split.train, config
        )
        return {token for index in range(len(samples)) for token in samples[index]["tokens"].tolist()} - {SEP}

    def cache():
        return {path: path.stat().st_mtime_ns for path in Path(prefix, "cache").rglob("*.npy")}

    prefix = str(tmp_path / "out/train")
    assert export_and_read(14) == set(range(14))
    first = cache()
    assert export_and_read(14) == set(range(14))
    assert cache() == first != {}
    assert export_and_read(28) == set(range(28))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project")).configure(TRAINED)
    project.write({"a/train.jsonl": jsonl(*TEXTS), "a/validation.jsonl": jsonl(*prose(3, seed=1))}).command("build")
    return project


@pytest.mark.parametrize("stage", ["tokens", "adaptive"])
def test_nanotrons_way_to_the_tokenizer_gives_the_exported_ids(built, tmp_path, stage):
    export("datatrove", [built.out / stage / "a.h5"], tmp_path, ExportOptions(shuffle="no"))
    name, _ = (tmp_path / "train/train.ds.metadata").read_text().splitlines()[0].split("|")
    tokenizer = AutoTokenizer.from_pretrained(name)
    expected = [token for ids in tokenizer(TEXTS)["input_ids"] for token in (*ids, tokenizer.eos_token_id)]
    assert np.fromfile(tmp_path / "train/train.ds", "<u2").tolist() == expected


@pytest.mark.parametrize("packing", ["none", "whole"])
def test_sft_trainer_learns_from_parquet_without_tokenizing(built, tmp_path, monkeypatch, packing):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    out = tmp_path / "out"
    export("parquet", [built.out / "tokens/a.h5"], out, ExportOptions(packing=packing, max_seq_len=128))
    data, tokenizer = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache"), AutoTokenizer.from_pretrained(out)
    assert set(data) == {"train", "validation"}
    documents = sorted([*ids, tokenizer.eos_token_id] for ids in tokenizer(TEXTS)["input_ids"])

    monkeypatch.setattr(type(tokenizer), "__call__", lambda *_, **__: pytest.fail("TRL tokenized"))
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    config = SFTConfig(
        str(tmp_path / "run"),
        max_length=None,
        max_steps=5,
        per_device_train_batch_size=len(data["train"]),
        learning_rate=0.01,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = SFTTrainer(model, config, train_dataset=data["train"], processing_class=tokenizer)
    (batch,) = trainer.get_train_dataloader()
    # What the model is given: each run of learned labels, with the id before it, is one document.
    ids, is_learned = batch["input_ids"].numpy().ravel(), batch["labels"].numpy().ravel() != -100
    edges = np.flatnonzero(np.diff(is_learned, append=False)).reshape(-1, 2)
    assert sorted(ids[first : last + 1].tolist() for first, last in edges) == documents
    if packing == "whole":
        assert len(data["train"]) < len(documents) / 2
        assert not batch["position_ids"].numpy().ravel()[edges[:, 0]].any()
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(losses) == 5
    assert losses[-1] < losses[0] - 0.1
