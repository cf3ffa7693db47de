"""Each export, read by its trainer's own code."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split

from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions

sys.path.append(str(Path(__file__).parents[1] / "training"))
from training_files import SEP, write_file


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
