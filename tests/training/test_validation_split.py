import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training_files import SEP, as_lists, corpora, numbered, quick, start_tokens, stream, write_file

from tok_assets.errors import UserError
from tok_assets.ranges import expand
from tok_assets.training import split


def stream_of(documents):
    return documents.file.tokens[expand(documents.stream.starts, documents.stream.stops)].tolist()


@quick
@given(corpora, start_tokens, st.floats(0.4, 0.6))
def test_the_hash_alone_decides_a_documents_side(tmp_path, monkeypatch, docs, bos, share):
    monkeypatch.setattr(split, "SCAN_DOCS", 4)
    docs = docs + as_lists(numbered(8))
    file = write_file(tmp_path / "a.h5", docs, bos=bos)
    for side, is_held in zip(file.hold_out(share), [False, True], strict=True):
        expected = [doc for doc, h in zip(docs, file.hashes.tolist(), strict=True) if (h < share * 2**64) == is_held]
        assert as_lists(side) == as_lists(side[index] for index in range(len(side))) == expected
        assert stream_of(side) == stream(expected, bos)


def test_the_hash_split_is_stable_as_the_corpus_grows(tmp_path):
    texts = numbered(2000)
    _, before = write_file(tmp_path / "a.h5", texts[500:1500]).hold_out(0.1)
    _, after = write_file(tmp_path / "a.h5", texts).hold_out(0.1)
    assert as_lists(before) == [doc for doc in as_lists(after) if bytes(doc).decode() in texts[500:1500]]
    assert len(after) == pytest.approx(200, abs=40)


def test_one_document_gives_its_tail(tmp_path):
    train, validation = write_file(tmp_path / "a.h5", ["a" * 89 + "b" * 10]).hold_out(0.1)
    assert (train.text(0), validation.text(0)) == ("a" * 89, "b" * 10)
    assert (stream_of(train), stream_of(validation)) == ([SEP] + [97] * 89, [98] * 10)


@quick
@given(corpora, start_tokens, st.floats(0.1, 0.6))
def test_a_tail_loses_nothing_and_shares_nothing(tmp_path, monkeypatch, docs, bos, share):
    monkeypatch.setattr(split, "SCAN_DOCS", 4)
    file = write_file(tmp_path / "a.h5", ["a first document of some length", *docs], bos=bos)
    train, validation = file.hold_out(share, by="tail")
    places = [expand(side.stream.starts, side.stream.stops).tolist() for side in (train, validation)]
    assert sorted(places[0] + places[1]) == list(range(file.n_tokens))
    assert sum(map(len, train)) + sum(map(len, validation)) == sum(map(len, file))
    numbers = [set(side.numbers(np.arange(len(side))).tolist()) for side in (train, validation)]
    shared = {(a, b) for a in numbers[0] for b in numbers[1] if file.hashes[a] == file.hashes[b]}
    assert len(shared) <= 1
    assert all(a == b for a, b in shared)


def test_a_tail_starts_at_a_near_border_and_takes_its_equals(tmp_path):
    texts = [f"{number:09}" for number in range(100)]
    texts[3] = texts[98]
    train, validation = write_file(tmp_path / "a.h5", texts).hold_out(0.032, by="tail")
    assert as_lists(validation) == as_lists([texts[3], *texts[97:]])
    assert as_lists(train) == as_lists(texts[:3] + texts[4:97])


def test_the_sources_own_held_out_data_comes_first(tmp_path):
    file = write_file(tmp_path / "wiki.h5", numbered(9))
    write_file(tmp_path / "news.validation.h5", ["other"], split="validation")
    (tmp_path / "notes.h5").write_text("not HDF5")
    for name in "test", "validation":
        write_file(tmp_path / f"wiki.{name}.h5", [name], split=name)
        train, validation = file.hold_out()
        assert (len(train), validation.text(0)) == (9, name)
    with pytest.raises(UserError, match="is itself validation data"):
        validation.hold_out()
    write_file(tmp_path / "wiki.validation.h5", ["stale"], split="validation", vocabulary="other")
    with pytest.raises(UserError, match="different vocabularies"):
        file.hold_out()
    write_file(tmp_path / "wiki.dev.h5", ["dev"], split="validation")
    with pytest.raises(UserError, match="several held-out corpora"):
        file.hold_out()
    (tmp_path / "wiki.damaged.h5").write_text("not HDF5")
    with pytest.raises(UserError, match=r"wiki\.damaged\.h5"):
        file.hold_out()


@pytest.mark.parametrize(
    ("docs", "share", "message"),
    [
        (numbered(3), 0.001, 'no validation data.*Raise the share.*by="tail"'),
        (numbered(3), 0.999, "no training data.*Lower the share"),
        (["one"], 0.01, "no validation data"),
        ([], 0.5, "no validation data"),
        (numbered(3), 5, "below 1"),
    ],
)
def test_an_empty_side_is_an_error_that_names_the_fix(tmp_path, docs, share, message):
    with pytest.raises(UserError, match=message):
        write_file(tmp_path / "a.h5", docs).hold_out(share)
