import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given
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
    ranks,
    run_peer,
    start_tokens,
    stream,
    write_file,
)

from tok_assets.errors import UserError
from tok_assets.training.reader import TokenFile

TEXTS = ["Año nuevo", "", "二\n<|endoftext|>"]


@quick
@given(corpora, start_tokens, st.sampled_from([259, 70_000]))
def test_documents_come_back_without_their_frame(tmp_path, docs, bos, vocab_size):
    file = write_file(tmp_path / "a.h5", docs, bos=bos, vocab_size=vocab_size)
    assert as_lists(file) == docs
    assert as_lists(file[index] for index in range(-len(docs), len(docs))) == docs + docs
    assert file.tokens.tolist() == stream(docs, bos)
    assert (len(file), file.n_tokens) == (len(docs), len(stream(docs, bos)))
    with pytest.raises(IndexError):
        file[len(docs)]


def test_an_empty_corpus_has_nothing_of_anything(tmp_path):
    file = write_file(tmp_path / "a.h5", [])
    assert list(file) == list(file.windows(4)) == list(file.padded(4)) == list(file.examples(4)) == []
    assert (file.n_tokens, len(file.tokens)) == (0, 0)


@pytest.mark.parametrize("adaptive", [False, True])
def test_text_is_decoded(tmp_path, adaptive):
    file = write_file(tmp_path / "a.h5", TEXTS, adaptive=adaptive, bos=BOS)
    assert [file.text(index) for index in range(3)] == TEXTS
    assert file.decode(file.tokens[:3]) == "<|endoftext|><s>A"
    assert file.special_id("<s>") == file.bos


def test_a_tokenizers_own_dropout_and_padding_settings(tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer["model"]["dropout"] = 0.1
    tokenizer["padding"] = {"strategy": "BatchLongest", "direction": "Right", "pad_type_id": 0}
    tokenizer["padding"] |= {"pad_id": BOS, "pad_token": "<s>", "pad_to_multiple_of": None}
    file = write_file(tmp_path / "a.h5", ["abc"], tokenizer=tokenizer, adaptive=True)
    assert (file.text(0), file.pad) == ("abc", ranks()[BOS])


def test_text_is_decoded_with_tokenizers_before_1(tmp_path):
    script = """
import json, sys, tokenizers
from tok_assets.training.reader import TokenFile
print(json.dumps([tokenizers.__version__[:2], [TokenFile(sys.argv[1]).text(index) for index in range(3)]]))
"""
    assert run_peer(script, write_file(tmp_path / "a.h5", TEXTS, adaptive=True).path) == ["0.", TEXTS]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("import tok_assets.exports.settings", ""),
        (
            "from tok_assets.training.loader import Loader, TokenFile; f = TokenFile(sys.argv[1]); f[0]; "
            "list(f.padded(4)); list(f.examples(4)); list(Loader(f.hold_out(0.5)[0], 4, 2))",
            "h5py numpy",
        ),
    ],
)
def test_nothing_more_is_imported_than_needed(tmp_path, script, expected):
    watched = ["dagster", "h5py", "msgspec", "numpy", "tokenizers", "torch", "xxhash"]
    script = f"import sys; {script}; print(*filter(sys.modules.get, {watched}))"
    path = write_file(tmp_path / "a.h5", numbered(20)).path
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == expected


def test_a_reader_keeps_its_version_when_the_file_is_replaced(tmp_path):
    old = write_file(tmp_path / "a.h5", ["old", "text"])
    pickled = pickle.dumps(old)
    assert pickle.loads(pickled).text(1) == "text"
    write_file(tmp_path / "a.h5", numbered(50))
    assert [old.text(0), old.text(1), len(old)] == ["old", "text", 2]
    with pytest.raises(UserError, match="has been replaced"):
        pickle.loads(pickled)


def test_a_pickle_holds_no_data(tmp_path):
    file = write_file(tmp_path / "a.h5", numbered(3000), adaptive=True)
    file.text(0)
    assert len(pickle.dumps(file.windows(8))) < 3000


def test_closing_frees_the_descriptor_and_spares_arrays(tmp_path):
    with write_file(tmp_path / "a.h5", ["abc"]) as file:
        fd, ids = file.mapped.fileno(), file[0]
    assert ids.tolist() == [97, 98, 99]
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(fd)
    with pytest.raises(UserError, match="closed"):
        file[0]


def test_wrong_files_are_explained(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        TokenFile(tmp_path)
    path = tmp_path / "a.h5"
    with write_file(path, ["abc"]) as file, pytest.raises(UserError, match=r"Open adaptive/a\.h5"):
        _ = file.cutoffs
    with h5py.File(path, "r+") as raw:
        del raw["tokens"]
    with pytest.raises(UserError, match="has no `tokens`"):
        TokenFile(path)
    with h5py.File(path, "r+") as raw:
        raw.create_dataset("tokens", data=[SEP, 97, 98, 99], compression="gzip")
    with pytest.raises(UserError, match="compressed"):
        TokenFile(path)


@quick
@given(corpora, start_tokens, st.integers(1, 9), st.sampled_from(["whole", "hash", "tail"]), st.integers(0, 1))
def test_windows_equal_slices_of_the_stream(tmp_path, docs, bos, length, by, side):
    documents = file = write_file(tmp_path / "a.h5", [*docs, *numbered(6)], bos=bos)
    if by != "whole":
        documents = file.hold_out(0.5, by=by)[side]
    places = [
        place for span in zip(documents.stream.starts, documents.stream.stops, strict=True) for place in range(*span)
    ]
    ids = file.tokens[places].tolist()
    owners = [sum(start <= place for start in file.docs.tolist()) - 1 for place in places]
    owners = [sorted(set(owners)).index(owner) for owner in owners]

    expected = []
    for start in range(0, len(ids) - length, length):
        doc_ids = owners[start : start + length]
        positions = [doc_ids[:n].count(doc_id) for n, doc_id in enumerate(doc_ids)]
        expected.append([ids[start : start + length], ids[start + 1 : start + length + 1], doc_ids, positions])
    windows = documents.windows(length, doc_ids=True)
    assert [as_lists(window) for window in windows] == expected
    if expected:
        assert np.stack(windows[::-1], axis=1).tolist() == expected[::-1]
        assert as_lists(documents.windows(length)[-1]) == expected[-1][:2]


def test_doc_ids_index_the_side_of_a_split(tmp_path):
    for side in write_file(tmp_path / "a.h5", [f"{n:03}" for n in range(40)]).hold_out(0.4):
        for inputs, _, doc_ids, _ in side.windows(4, doc_ids=True):
            assert side.text(doc_ids[0]) == bytes(inputs[1:].tolist()).decode()


def test_a_mask_selects_windows(tmp_path):
    windows = write_file(tmp_path / "a.h5", ["abcdefgh"]).windows(2)
    assert as_lists(windows[np.array([False, False, True, True])]) == as_lists(windows[2:])


def test_labels_decode_without_what_is_not_learned(tmp_path):
    file = write_file(tmp_path / "a.h5", ["ab"], adaptive=True)
    assert file.decode([-100, *file[0].tolist()]) == "ab"
    for ids in [-1], [file[0]]:
        with pytest.raises(UserError, match="one row of ids"):
            file.decode(ids)


@quick
@given(corpora, start_tokens, st.integers(1, 14), st.integers(1, 5))
def test_padded_rows_are_cut_or_filled(tmp_path, docs, bos, length, batch_size):
    batches = list(write_file(tmp_path / "a.h5", docs, bos=bos).padded(length, batch_size=batch_size))
    ids, lengths = map(np.concatenate, zip(*batches, strict=True))
    assert ids.tolist() == [(doc + [PAD] * length)[:length] for doc in docs]
    assert lengths.tolist() == [min(len(doc), length) for doc in docs]
    assert max(len(batch.ids) for batch in batches) <= batch_size


@quick
@given(corpora, start_tokens, st.integers(3, 9), st.integers(0, 99))
def test_examples_lose_no_token_and_stay_within_a_document(tmp_path, docs, bos, max_seq_len, seed):
    examples = as_lists(write_file(tmp_path / "a.h5", docs, bos=bos).examples(max_seq_len, seed=seed, short_share=0.5))
    assert all(3 <= len(example) <= max_seq_len for example in examples)
    remaining = iter(examples)
    for doc in docs:
        joined = []
        while len(joined) < len(doc):
            joined += next(remaining)[1:-1]
        assert joined == doc
    assert not list(remaining)


def test_a_seeded_twentieth_of_the_examples_is_short(tmp_path):
    file = write_file(tmp_path / "a.h5", ["x" * 60_000])
    lengths, again, other = ([len(example) for example in file.examples(12, seed=seed)] for seed in (1, 1, 2))
    assert lengths == again != other
    assert np.mean(np.array(lengths) < 12) == pytest.approx(0.05, abs=0.01)
    assert set(lengths) == set(range(3, 13))


def template(*pieces):
    single = [{"Sequence": {"id": "A"}} if piece == "A" else {"SpecialToken": {"id": str(piece)}} for piece in pieces]
    special_tokens = {str(piece): {"ids": [piece]} for piece in pieces}
    return {"type": "TemplateProcessing", "single": single, "special_tokens": special_tokens}


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize(
    ("tokenizer", "bos", "frame"),
    [
        (byte_tokenizer(["<eos>", "[SEP]", "[CLS]"]), -1, [258, 257]),
        (
            byte_tokenizer(post_processor={"type": "RobertaProcessing", "cls": ["", 257], "sep": ["", 258]}),
            -1,
            [257, 258],
        ),
        (byte_tokenizer(post_processor=template(258, "A", 257)), -1, [258, 257]),
        (byte_tokenizer(post_processor=template("A", 258)), -1, [SEP, 258]),
        (byte_tokenizer(post_processor={"processors": [{"type": "ByteLevel"}, template(258, "A")]}), -1, [258, SEP]),
        (byte_tokenizer(), BOS, [BOS, SEP]),
        (byte_tokenizer(), -1, [SEP, SEP]),
    ],
)
def test_examples_are_framed_by_the_tokenizers_own_ids(tmp_path, tokenizer, bos, frame, adaptive):
    file = write_file(tmp_path / "a.h5", ["a"], tokenizer=tokenizer, bos=bos, adaptive=adaptive)
    expected = [frame[0], 97, frame[1]]
    assert as_lists(file.examples(8)) == [ranks()[expected].tolist() if adaptive else expected]


@pytest.mark.parametrize(
    "call",
    [lambda f: f.windows(0), lambda f: f.windows(8.0), lambda f: f.padded(4, batch_size=0), lambda f: f.examples(2)],
)
def test_impossible_sizes_are_refused_at_once(tmp_path, call):
    with pytest.raises(UserError, match="at least"):
        call(write_file(tmp_path / "a.h5", ["abc"]))
