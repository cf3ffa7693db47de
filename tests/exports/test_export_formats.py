import gzip
import json
import os
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest
from export_files import datatrove_documents, ended, llmc_ids, megatron_documents, texts
from hypothesis import given, settings
from hypothesis import strategies as st
from training_files import (
    BOS,
    PAD,
    SEP,
    as_lists,
    byte_tokenizer,
    corpora,
    numbered,
    quick,
    start_tokens,
    stream,
    write_file,
)

from tok_assets.errors import UserError
from tok_assets.exports import batch, run
from tok_assets.exports.formats import FORMATS
from tok_assets.runtime import page_cache
from tok_assets.runtime.files import descriptor
from tok_assets.training.reader import TokenFile


@settings(quick, max_examples=15)
@pytest.mark.parametrize(("format", "read"), [("megatron", megatron_documents), ("datatrove", datatrove_documents)])
@given(corpora, corpora, start_tokens, st.sampled_from([259, 70_000]), st.sampled_from([0, 12, 90]), st.booleans())
def test_indexed_formats_hold_every_document(
    tmp_path, export, small_steps, format, read, first, second, bos, vocab_size, shard_tokens, shuffle
):
    files = [write_file(tmp_path / f"{n}.h5", d, bos=bos, vocab_size=vocab_size) for n, d in enumerate([first, second])]
    written = export(format, *files, shard_tokens=shard_tokens, shuffle="yes" if shuffle else "no")
    shards = [read(shard.path) for shard in written]
    order = sorted if shuffle else list
    assert order(doc for shard in shards for doc in shard) == order(ended(first + second, bos))
    assert [(w.n_docs, w.n_tokens) for w in written] == [(len(shard), sum(map(len, shard))) for shard in shards]
    if shard_tokens:
        assert all(w.n_tokens <= shard_tokens or w.n_docs == 1 for w in written)
        assert all(w.n_tokens + len(after[0]) > shard_tokens for w, after in zip(written, shards[1:], strict=False))


@settings(quick, max_examples=15)
@given(corpora, start_tokens, st.integers(10, 100))
def test_llmc_shards_are_even_and_nanogpt_is_one_file(tmp_path, export, small_steps, docs, bos, shard_tokens):
    file = write_file(tmp_path / "a.h5", docs, bos=bos)
    write_file(tmp_path / "a.validation.h5", ["val"], bos=bos, split="validation")
    *train, validation = export("llmc", file, shuffle="no", shard_tokens=shard_tokens)
    shards = [llmc_ids(shard.path) for shard in train]
    assert [token for shard in shards for token in shard] == stream(docs, bos)
    assert max(map(len, shards)) <= min(shard_tokens, min(map(len, shards)) + 1)
    assert sum(shard.n_docs for shard in train) == len(docs)
    assert (validation.path.name, llmc_ids(validation.path)) == ("val_000000.bin", stream([b"val"], bos))

    train, validation = export("nanogpt", file, shard_tokens=shard_tokens)
    assert (train.path.name, validation.path.name) == ("train.bin", "val.bin")
    assert np.fromfile(train.path, "<u2").tolist() == [token for doc in ended(docs, bos) for token in doc]


@settings(quick, max_examples=15)
@given(corpora, start_tokens, st.integers(3, 14))
def test_npy_and_examples_equal_the_readers(tmp_path, export, small_steps, docs, bos, width):
    file = write_file(tmp_path / "a.h5", docs, bos=bos)
    (matrix,) = export("npy", file, max_seq_len=width)
    lengths = np.load(matrix.path.with_name("train.lengths.npy"))
    assert np.load(matrix.path, mmap_mode="r").tolist() == [(doc + [PAD] * width)[:width] for doc in docs]
    assert lengths.tolist() == [min(len(doc), width) for doc in docs]
    assert (matrix.n_docs, matrix.n_tokens) == (len(docs), lengths.sum())

    (examples,) = export("examples", file, max_seq_len=width, seed=3)
    lines = [json.loads(line) for line in examples.path.read_text().splitlines()]
    assert lines == [{"input_id": ids} for ids in as_lists(file.examples(width, seed=3))]


@settings(quick, max_examples=15)
@given(corpora, start_tokens, st.sampled_from([259, 70_000]), st.sampled_from([0, 40]))
def test_olmo_has_bare_ids_and_each_documents_span(tmp_path, export, small_steps, docs, bos, vocab_size, shard_tokens):
    file, found = write_file(tmp_path / "a.h5", docs, bos=bos, vocab_size=vocab_size), []
    for shard in export("olmo", file, shard_tokens=shard_tokens):
        ids = np.memmap(shard.path, "<u2" if vocab_size == 259 else "<u4", "r").tolist()
        spans = gzip.decompress(shard.path.with_suffix(".csv.gz").read_bytes()).splitlines()
        found += [ids[slice(*map(int, span.split(b",")))] for span in spans]
        assert len(ids) == shard.n_tokens
    assert found == ended(docs, bos)


@pytest.mark.slow
@settings(quick, max_examples=30)
@given(corpora, start_tokens, st.integers(1, 16), st.sampled_from(["yes", "no"]))
def test_parquet_rows_hold_every_document(tmp_path, export, small_steps, monkeypatch, docs, bos, length, shuffle):
    monkeypatch.setattr("tok_assets.exports.formats.parquet.GROUP_TOKENS", 9)
    file, documents = write_file(tmp_path / "a.h5", docs, bos=bos), ended(docs, bos)
    shards = export("parquet", file, shard_tokens=50)
    rows = [row for shard in shards for row in pq.read_table(shard.path).to_pylist()]
    assert rows == [{"input_ids": ids, "labels": [-100, *ids[1:]]} for ids in documents]

    (packed,), pieces = export("parquet", file, packing="whole", max_seq_len=length, shuffle=shuffle), []
    for row in pq.read_table(packed.path).to_pylist():
        assert sum(row["seq_lengths"]) == len(row["input_ids"]) <= length
        own = as_lists(np.split(np.array(row["input_ids"]), np.cumsum(row["seq_lengths"])[:-1]))
        assert row["labels"] == [label for ids in own for label in (-100, *ids[1:])]
        pieces += own
    assert sorted(pieces) == sorted(ids[at : at + length] for ids in documents for at in range(0, len(ids), length))


def test_parquet_says_how_full_its_rows_are_and_what_a_trainer_would_cut(tmp_path, export, monkeypatch):
    file = write_file(tmp_path / "a.h5", ["a" * 1499, "b" * 299, "c" * 99])
    export("parquet", file, packing="whole", max_seq_len=1000)
    assert export.report.notices == (
        "train has 2 rows, 95.0% full. Documents over 1,000 tokens, which go on in other rows: 1.",
    )
    export("parquet", file)
    assert "max_length=None" in export.said
    export("megatron", file, packing="whole")
    assert "`packing` is for parquet only" in export.said
    monkeypatch.setattr("tok_assets.exports.formats.parquet.MOST_ROW_TOKENS", 1499)
    with pytest.raises(UserError, match="a document has 1,500"):
        export("parquet", file)


@pytest.mark.parametrize(("n_tokens", "short"), [(999, "999 T"), (1234, "1.23 kT"), (999_600, "1 MT")])
def test_datatrove_metadata_rounds_the_count(tmp_path, export, n_tokens, short):
    (written,) = export("datatrove", write_file(tmp_path / "a.h5", [[1] * (n_tokens - 1)]))
    assert written.path.with_suffix(".ds.metadata").read_text().endswith(f"\n{n_tokens}\n{short}")


def test_text_is_the_same_from_workers(tmp_path, export, monkeypatch):
    documents = numbered(300, "a")
    file = write_file(tmp_path / "a.h5", documents, adaptive=True, bos=BOS)
    monkeypatch.setattr("tok_assets.runtime.pool.INLINE_BYTES", 0)
    monkeypatch.setattr("tok_assets.exports.formats.text.TASK_TOKENS", 50)
    shards = export("text", file, marker="§", shard_tokens=700)
    assert len(shards) > 1
    assert "".join(shard.path.read_text() for shard in shards) == "".join(f"{text}§\n" for text in documents)


def test_text_is_exact_or_refused(tmp_path, export):
    file = write_file(tmp_path / "a.h5", ["Año\r\n", "\n二 <|endoftext|>"], adaptive=True, bos=BOS)
    assert export("text", file, marker="§")[0].path.read_bytes().decode() == "Año\r\n§\n\n二 <|endoftext|>§\n"
    with pytest.raises(UserError, match=r"document 1 contains <\|endoftext\|>.*`marker`"):
        export("text", file)

    hashes = file.hashes.tolist()
    prefixed = write_file(tmp_path / "b.h5", [" Año\r\n"], hashes=hashes[:1])
    assert export("text", prefixed)[0].path.read_bytes().decode() == "Año\r\n<|endoftext|>\n"
    folded = write_file(tmp_path / "c.h5", ["ano"], hashes=hashes[:1])
    with pytest.raises(UserError, match="`lossy_text`"):
        export("text", folded)
    assert export("text", folded, lossy_text=True)[0].path.read_text() == "ano<|endoftext|>\n"


def test_the_shuffle_is_seeded_mixes_corpora_and_is_the_default_for_ordered_readers(tmp_path, export):
    files = [write_file(tmp_path / f"{name}.h5", numbered(50, name)) for name in "ab"]
    first, again, other = (texts(export("datatrove", *files, seed=seed)[0].path) for seed in (0, 0, 1))
    assert first == again != other
    assert {text[0] for text in first[:20]} == {"a", "b"}
    assert texts(export("megatron", *files)[0].path) == numbered(50, "a") + numbered(50, "b")
    assert llmc_ids(export("llmc", *files)[0].path) != llmc_ids(export("llmc", *files, shuffle="no")[0].path)


def test_a_file_outside_the_page_cache_gives_the_same_export(tmp_path, export, monkeypatch):
    path = write_file(tmp_path / "a.h5", numbered(20_000)).path
    warm = texts(export("datatrove", TokenFile(path), max_tokens=9000)[0].path)
    with descriptor(path) as fd:
        os.fsync(fd)
        page_cache.release_cache(fd, 0, path.stat().st_size)
    assert texts(export("datatrove", TokenFile(path), max_tokens=9000)[0].path) == warm


def test_a_shuffled_export_outlives_the_name_of_its_file(tmp_path, export, monkeypatch):
    file, splits = write_file(tmp_path / "a.h5", numbered(50)), run.plan_splits
    expected = texts(export("datatrove", file)[0].path)
    monkeypatch.setattr(run, "plan_splits", lambda *arguments: file.path.unlink() or splits(*arguments))
    assert texts(export("datatrove", file)[0].path) == expected


def test_every_span_of_a_cold_file_is_asked_for_ahead(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(page_cache, "is_cached", lambda *_: False)
    monkeypatch.setattr(page_cache, "prefetch", lambda _, *span: asked.append(span))
    (tmp_path / "a").write_text("0123456789")
    with descriptor(tmp_path / "a") as fd:
        assert page_cache.read_scattered([fd] * 3, [7, 5, 1], [2, 0, 3]) == b"78123"
        assert asked == [(7, 2), (5, 0), (1, 3)]
        assert len(page_cache.read_scattered([fd] * 2, [9, 0], [4, 2])) == 3  # How a cut file shows.


@settings(quick, max_examples=25)
@given(corpora, start_tokens, st.integers(3, 80))
def test_the_budget_is_met_to_the_token(tmp_path, export, small_steps, docs, bos, max_tokens):
    file = write_file(tmp_path / "a.h5", docs, bos=bos)
    (written,) = export("megatron", file, max_tokens=max_tokens)
    ids = np.fromfile(written.path, "<u2").tolist()
    assert [SEP, *ids] == [*stream(docs, bos)[: len(ids)], SEP]
    assert 0 <= min(max_tokens, file.n_tokens) - len(ids) <= file.n_leading


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("named", [True, False])
def test_held_out_corpora_get_files_of_their_own(tmp_path, export, format, named):
    sizes = {"train": 5, "validation": 3, "test": 2}
    files = [write_file(tmp_path / f"a.{name}.h5", numbered(n, name), split=name) for name, n in sizes.items()]
    written = export(format, *(files[::-1] if named else files[:1]))
    assert [(w.path.stem.split("_")[0], w.n_docs) for w in written] == [("train", 5), ("val", 3), ("test", 2)]


def test_nanogpt_takes_held_out_data_or_else_the_last_hundredth(tmp_path, export):
    lines = [f"{number:09}" for number in range(200)]
    wiki = write_file(tmp_path / "wiki.h5", ["wiki", lines[-1]])
    write_file(tmp_path / "wiki.test.h5", ["test"], split="test")
    files = [wiki, write_file(tmp_path / "lines.h5", lines), write_file(tmp_path / "book.h5", ["a" * 494 + "b" * 5])]
    train, validation = (texts(written.path) for written in export("nanogpt", *files))
    assert train == ["wiki", *lines[:-2], "a" * 494]
    assert validation == ["test", lines[-1], *lines[-2:], "b" * 5]


def test_llmc_takes_a_large_vocabulary_in_its_layout_for_llama_3(tmp_path, export):
    train, _ = export("llmc", write_file(tmp_path / "a.h5", [[69_999] * 299], vocab_size=70_000))
    assert np.fromfile(train.path, "<i4", 2).tolist() == [20240801, 7]
    assert llmc_ids(train.path) == [SEP] + [69_999] * 296
    assert "train_llama3.py" in export.said


def test_the_default_validation_share_of_llmc_grows_to_fill_a_batch(tmp_path, export):
    _, validation = export("llmc", write_file(tmp_path / "a.h5", numbered(1000)), batch_tokens=400)
    assert 400 < len(llmc_ids(validation.path)) < 800


@pytest.mark.parametrize("format", ["nanogpt", "llmc"])
def test_trainers_that_assume_gpt_2_get_a_notice_for_any_other_separator(tmp_path, export, format):
    export(format, write_file(tmp_path / "a.h5", numbered(200)))
    assert "id 50256" in export.said and f"the separator is id {SEP}" in export.said
    like_gpt_2 = byte_tokenizer()
    like_gpt_2["model"]["vocab"]["<|endoftext|>"] = like_gpt_2["added_tokens"][0]["id"] = 50_256
    export(
        format, write_file(tmp_path / "a.h5", numbered(200), tokenizer=like_gpt_2, vocab_size=50_257, separator=50_256)
    )
    assert not export.report.notices


def test_a_cut_document_is_framed_on_both_sides(tmp_path, export):
    train, validation = export("llmc", write_file(tmp_path / "a.h5", ["a" * 295 + "bbb"], bos=BOS))
    assert (llmc_ids(train.path), llmc_ids(validation.path)) == ([SEP, BOS] + [97] * 295, [SEP, BOS, 98, 98, 98])


def test_a_share_is_split_off_only_on_request_and_as_the_reader_does(tmp_path, export):
    file = write_file(tmp_path / "a.h5", numbered(100))
    assert [written.n_docs for written in export("megatron", file)] == [100]
    for by in "hash", "tail":
        sides = [megatron_documents(w.path) for w in export("megatron", file, validation=0.2, validation_by=by)]
        assert sides == [ended(as_lists(side)) for side in file.hold_out(0.2, by=by)]


@pytest.mark.parametrize("format", ["megatron", "llmc"])
def test_memory_does_not_follow_a_documents_size(tmp_path, export, monkeypatch, format):
    monkeypatch.setattr(batch, "CHUNK_TOKENS", 1 << 12)
    file = write_file(tmp_path / "a.h5", ["a" * 1_000_000])
    write_file(tmp_path / "a.validation.h5", ["b"], split="validation")
    tracemalloc.start()
    try:
        export(format, file)
        assert tracemalloc.get_traced_memory()[1] < file.tokens.nbytes / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("format", "docs", "attributes", "options", "message"),
    [
        ("nanogpt", numbered(99), {"vocab_size": 70_000}, {}, "below 65,536"),
        ("llmc", numbered(99), {}, {"shard_tokens": 2**30 + 1}, "Lower `shard_tokens`"),
        ("llmc", numbered(99), {}, {"shard_tokens": 64, "batch_tokens": 64}, "Raise `shard_tokens`"),
        ("llmc", numbered(99), {}, {"validation": 0.01, "batch_tokens": 64}, "Raise `validation`"),
        ("llmc", numbered(99), {}, {"batch_tokens": 4096}, "Export more text"),
        ("megatron", ["a"], {}, {"max_tokens": "10X"}, "such as 1000000"),
        ("nanogpt", ["a"], {}, {}, "no validation data"),
        ("examples", ["a"], {}, {"max_seq_len": 2}, "at least 3"),
        ("megatron", ["a"], {}, {"max_tokens": 1}, "no room"),
        ("megatron", [], {}, {}, "no documents"),
        ("mds", ["a"], {}, {}, "Choose one of megatron"),
        ("megatron", ["a"], {}, {"shuffle": True}, "one of auto, yes, no"),
        ("megatron", ["a"], {}, {"validation": 1}, "below 1"),
        ("text", ["a"], {}, {"marker": ""}, "one line"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, export, format, docs, attributes, options, message):
    with pytest.raises(UserError, match=message):
        export(format, write_file(tmp_path / "a.h5", docs, **attributes), **options)
    assert not list(tmp_path.glob("out/*"))


def test_vocabularies_are_not_mixed(tmp_path, export):
    with pytest.raises(UserError, match="different vocabularies"):
        export("megatron", write_file(tmp_path / "a.h5", ["a"]), write_file(tmp_path / "b.h5", ["b"], adaptive=True))
