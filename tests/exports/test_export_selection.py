"""Budgets, mixtures and shuffles: which documents an export takes, and what it says about that."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from export_files import ended, megatron_documents, texts
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BYTES, jsonl
from training_files import corpora, numbered, quick, start_tokens, write_file

from tok_assets.exports import split
from tok_assets.exports.formats import FORMATS
from tok_assets.settings import parse_settings
from tok_assets.training.settings import MixSettings

WEIGHTS = {"a": 0.6, "b": 0.3, "c": 0.1}


@pytest.fixture
def files(tmp_path):
    """Corpora, whose documents begin with their names and are of very different lengths."""
    sizes = {"a": range(1, 150), "b": range(900, 940), "c": [*range(1, 10)] * 200, "d": [5]}
    return [
        write_file(tmp_path / f"{name}.h5", [f"{name * n}{at}" for at, n in enumerate(lengths)])
        for name, lengths in sizes.items()
    ]


def tokens_by_letter(format, path):
    """Separators are counted, as a mixture counts them."""
    if format == "npy":
        documents = ["".join(chr(token) for token in row if token < 256) for row in np.load(path)]
    elif format == "parquet":
        documents = [bytes(ids[:-1]).decode() for ids in pq.read_table(path)["input_ids"].to_pylist()]
    elif format == "text":
        documents = path.read_text().split("<|endoftext|>\n")[:-1]
    else:
        documents = texts(path)
    return sum((Counter({text[0]: len(text) + 1}) for text in documents), Counter())


@pytest.mark.parametrize("shuffle", ["yes", "no"])
def test_a_budget_takes_from_all_corpora_in_proportion(export, files, shuffle):
    total = sum(file.n_tokens for file in files)
    (train,) = export("megatron", *files, max_tokens="3k", shuffle=shuffle)
    found = tokens_by_letter("megatron", train.path)
    for file in files:
        assert found[file.path.stem] == pytest.approx(3000 * file.n_tokens / total, abs=2)
    assert {row.corpus: row.n_tokens for row in export.report.corpora if row.n_tokens} == found
    assert f"cuts {total - 3000:,} of {total:,}" in export.said


def test_what_cannot_be_filled_or_is_cut_off_is_said(tmp_path, export):
    file = write_file(tmp_path / "a.h5", ["12345", "1", "1234"])
    export("megatron", file, max_tokens="10B")
    assert "10,000,000,000, but only 13 can be filled" in export.said
    export("npy", file, max_seq_len=3)
    assert "cuts 3 tokens off 2 of the train documents" in export.said
    assert export.report.lines()[1].split() == ["train", "a", "3", "10", "100.0%", "1"]


def test_counts_of_tokens_take_suffixes_in_the_settings(tmp_path):
    options = parse_settings('[export]\nmax_tokens = "1.5B"\nshard_tokens = 1e6', tmp_path).export
    assert (options.max_tokens, options.shard_tokens) == (1_500_000_000, 1_000_000)


@pytest.mark.parametrize("format", ["megatron", "nanogpt", "datatrove", "olmo", "parquet", "npy", "text"])
def test_the_files_hold_the_shares_of_the_mixture(tmp_path, export, files, format):
    held_out = write_file(tmp_path / "a.validation.h5", ["v" * 50], split="validation")
    train, validation = export(format, *files, held_out, mix=MixSettings(WEIGHTS, "50k"), max_seq_len=400)
    found = tokens_by_letter(format, train.path)
    assert found == pytest.approx({name: 50_000 * share for name, share in WEIGHTS.items()}, abs=1)
    assert tokens_by_letter(format, validation.path)["v"] == 51
    assert "[mix] leaves out d." in export.said


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_follows_the_mixture_within_the_budget(export, files, format):
    train, *_ = export(format, *files, mix=MixSettings(WEIGHTS, "1M"), max_tokens=40_000)
    rows = [row for row in export.report.corpora if row.split == "train"]
    assert [row.n_tokens for row in rows] == pytest.approx([24_000, 12_000, 4000], abs=1)
    assert train.n_docs == sum(row.n_docs for row in rows)


def test_a_mixture_goes_on_without_a_corpus_that_the_validation_split_took_whole(tmp_path, export):
    docs = numbered(300)
    whole, copy = write_file(tmp_path / "a.h5", docs), write_file(tmp_path / "b.h5", docs[-2:])
    train, validation = export("nanogpt", whole, copy, mix=MixSettings(max_epochs=1), validation=0.1)
    assert sorted(texts(train.path)) == sorted(set(docs) - set(texts(validation.path)))
    assert [row.corpus for row in export.report.corpora if row.split == "train"] == ["a"]


def test_a_validation_share_does_not_push_a_mixture_past_its_cap(tmp_path, export):
    file = write_file(tmp_path / "a.h5", numbered(300))
    train, validation = export("nanogpt", file, mix=MixSettings(tokens=2 * file.n_tokens, max_epochs=2))
    counts = Counter(texts(train.path))
    assert set(counts.values()) == {2}
    assert not counts.keys() & set(texts(validation.path))
    assert "can be filled within `max_epochs`" in export.said


@pytest.mark.slow
@settings(quick, max_examples=30)
@given(corpora, start_tokens, st.integers(3, 900), st.sampled_from(["yes", "no"]))
def test_no_document_repeats_before_all_have(tmp_path, export, small_steps, docs, bos, n_tokens, shuffle):
    docs = [[number, *doc] if doc else [] for number, doc in enumerate(docs)]
    file = write_file(tmp_path / "a.h5", docs, bos=bos)
    (train,) = export("megatron", file, mix=MixSettings(tokens=n_tokens), shuffle=shuffle)
    found, once = (Counter(map(tuple, each)) for each in (megatron_documents(train.path), ended(docs, bos)))
    assert 0 <= n_tokens - train.n_tokens <= file.n_leading
    assert (train.n_docs, train.n_tokens) == (export.report.corpora[0].n_docs, export.report.corpora[0].n_tokens)
    n_passes = n_tokens // file.n_tokens
    assert all(n_passes * count <= found[doc] <= (n_passes + 1) * count for doc, count in once.items())
    cut = [doc for doc in found.elements() if doc not in once]
    assert len(cut) <= 1
    assert all(any(whole[: len(doc) - 1] == doc[:-1] for whole in once) for doc in cut)


def test_short_documents_are_drawn_in_runs_and_still_come_apart(tmp_path, export, monkeypatch):
    for name, value in {"BATCH_DOCS": 2000, "LEAST_RUNS": 500}.items():
        monkeypatch.setattr(split, name, value)
    file = write_file(tmp_path / "a.h5", [f"{number:04}" for number in range(10_000)])
    assert split.Draws(file, file.n_tokens, 0, 0).run_docs == 20
    order = np.array(texts(export("datatrove", file)[0].path), int)
    assert sorted(order) == list(range(10_000))
    assert (abs(np.diff(order)) < 20).mean() < 0.03
    assert all(np.bincount(stretch // 2500, minlength=4).min() > 20 for stretch in np.split(order, 20))


def test_the_command_and_a_refresh_follow_the_mixture_unless_a_corpus_is_named(project):
    def shares(folder):
        return tokens_by_letter("megatron", folder / "train.bin")

    settings = f'{BYTES}[export]\nformats = ["megatron"]\n[mix]\ntokens = "1k"\n'
    project.configure(f"{settings}weights = {{ a = 3, b = 1 }}").write({"a.txt": "a" * 9, "b.txt": "b" * 49}).build()
    project.command("export", "megatron", "--out", "out")
    assert shares(project.out / "exports/megatron") == shares(project.root / "out") == {"a": 750, "b": 250}
    project.command("export", "megatron", "a", "b", "--out", "out", "--max-tokens", "0.03k")
    assert shares(project.root / "out") == {"a": 5, "b": 25}
    project.configure(f"{settings}weights = {{ a = 1, b = 1 }}").refresh()
    assert shares(project.out / "exports/megatron") == {"a": 500, "b": 500}


def test_validation_data_that_was_merged_into_training_is_no_longer_exported_as_such(project):
    project.configure(f'{BYTES}[export]\nformats = ["megatron"]\n')
    project.write({"a/train.jsonl": jsonl("one"), "a/validation.jsonl": jsonl("two")}).build()
    (project.corpora / "a/validation.jsonl").unlink()
    project.write({"a/train.jsonl": jsonl("one", "two")}).command("build")
    project.command("export", "megatron", "a", "--out", "out")
    for folder in project.out / "exports/megatron", project.root / "out":
        assert {path.name: texts(path) for path in folder.glob("*.bin")} == {"train.bin": ["one", "two"]}
