"""Dict batches, packed rows and the dataset, against plain lists."""

import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training_files import PAD, SEP, as_lists, corpora, numbered, quick, start_tokens, stream, write_file

from tok_assets.errors import UserError
from tok_assets.training import packed
from tok_assets.training.dataset import dataset
from tok_assets.training.loader import Loader


def sequences(batch):
    """The ids and labels between each pair of borders, once the positions are seen to agree with these."""
    borders = batch["cu_seqlens"].tolist()
    assert batch["cu_seqlens"].dtype == np.int32
    assert set(range(0, batch["labels"].size + 1, batch["labels"].shape[1])) <= set(borders)
    ids, labels, positions = (batch[key].ravel().tolist() for key in ("input_ids", "labels", "position_ids"))
    assert positions == [n for start, stop in pairwise(borders) for n in range(stop - start)]
    return [(ids[start:stop], labels[start:stop]) for start, stop in pairwise(borders)]


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(packed, "GROUP_DOCS", 8)
    monkeypatch.setattr(packed, "RUN_DOCS", 2)


@quick
@given(corpora, start_tokens, st.integers(1, 9), st.booleans())
def test_a_stream_is_cut_after_each_documents_separator(tmp_path, docs, bos, length, is_split):
    source = write_file(tmp_path / "a.h5", [*docs, *numbered(12)], bos=bos)
    source = source.hold_out(0.5)[0] if is_split else source
    ids = stream(as_lists(source), bos)
    n_used = (len(ids) - 1) // length * length
    after_separators = np.cumsum([1, *(len(stream([doc], bos)) for doc in as_lists(source))]).tolist()
    borders = sorted({*range(0, n_used + 1, length), *(place for place in after_separators if place < n_used)})
    found = [pair for batch in Loader(source, length, 3, as_dict=True, shuffle=False) for pair in sequences(batch)]
    assert found == [(ids[start:stop], [-100, *ids[start + 1 : stop]]) for start, stop in pairwise(borders)]


@quick
@given(corpora, start_tokens, st.integers(2, 16), st.sampled_from([None, "cut", "drop"]), st.booleans())
def test_packed_rows_hold_each_document_once(tmp_path, small_groups, docs, bos, length, overlong, is_split):
    first = write_file(tmp_path / "a.h5", [*docs, *numbered(6)], bos=bos)
    sources = [first.hold_out(0.5)[0] if is_split else first, write_file(tmp_path / "b.h5", ["", "b"], bos=bos)]
    expected = []
    for source in sources:
        for index, doc in enumerate(as_lists(source)):
            inputs = stream([doc], bos)
            starts = range(0, len(inputs), length)
            for start in starts if len(starts) == 1 else {None: starts, "cut": [0], "drop": []}[overlong]:
                expected.append((index, inputs[start : start + length], [*inputs[1:], SEP][start : start + length]))

    options = {"packing": "whole", "overlong": overlong}
    found = [pair for batch in Loader(sources, length, 3, as_dict=True, **options) for pair in sequences(batch)]
    assert all(set(ids) == {PAD} and set(labels) == {-100} for ids, labels in found if PAD in ids)
    assert sorted(pair for pair in found if PAD not in pair[0]) == sorted((t, [-100, *t[1:]]) for *_, t in expected)

    pieces = []
    for batch in Loader(sources, length, 3, doc_ids=True, **options):
        inputs, targets, doc_ids, positions = (column.ravel() for column in batch)
        assert ((inputs == PAD) == (targets == -100)).all() and ((inputs == PAD) == (doc_ids == -1)).all()
        for start, stop in pairwise([*np.flatnonzero(positions == 0), len(inputs)]):
            pieces.append((doc_ids[start], inputs[start:stop].tolist(), targets[start:stop].tolist()))
    assert sorted(piece for piece in pieces if piece[0] >= 0) == sorted(expected)


def test_packed_rows_are_shuffled_sharded_resumed_and_explained(tmp_path, small_groups):
    def make(batch_size, rank=0, world_size=1):
        return Loader(file, 40, batch_size, packing="whole", rank=rank, world_size=world_size)

    def rows(batches):
        return [row for batch in batches for row in batch.inputs.tolist()]

    file = write_file(tmp_path / "a.h5", numbered(200))
    loader = make(4)
    first, second = rows(loader), rows(loader)
    assert first != second and sorted(first) == sorted(second)
    assert first == rows(pickle.loads(pickle.dumps(make(7))))
    assert rows(make(1, 1, 3)) == first[: len(first) // 3 * 3][1::3]

    loader, resumed = make(4), make(5)
    batch = next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert rows(resumed) == first[4:]
    for ids, row in zip(batch.inputs, loader.explain(0), strict=True):
        assert file.decode(ids[ids != PAD]).split("<|endoftext|>")[1:] == row.texts()


def test_the_packed_order_is_one_that_saved_states_can_rely_on(tmp_path, small_groups):
    """If this changes, STATE_VERSION must rise."""
    loader = Loader(write_file(tmp_path / "a.h5", numbered(30)), 32, 4, packing="whole")
    assert [row.documents for row in loader.explain(0)] == [[12, 5, 29], [4, 21, 28], [13, 20], [0]]


def test_weights_are_shares_of_tokens_whatever_the_padding(tmp_path):
    full, half = write_file(tmp_path / "a.h5", ["a" * 9] * 300), write_file(tmp_path / "b.h5", ["b" * 5] * 300)
    inputs, _ = next(iter(Loader({full: 0.5, half: 0.5}, 10, 400, packing="whole")))
    rows = Counter(inputs[:, 1].tolist())
    assert (rows[ord("a")] * 10, rows[ord("b")] * 6) == pytest.approx((1500, 1500), abs=10)


@pytest.mark.parametrize("packing", ["stream", "whole"])
def test_the_dataset_has_the_rows_of_a_loaders_epoch(tmp_path, small_groups, monkeypatch, packing):
    sources = {write_file(tmp_path / f"{name}.h5", numbered(30, name)): weight for name, weight in [("a", 1), ("b", 3)]}
    (expected,) = Loader(sources, 24, 1000, packing=packing, as_dict=True)
    monkeypatch.setenv("RANK", "1")  # The trainer shards it.
    monkeypatch.setenv("WORLD_SIZE", "2")
    rows = dataset(sources, 24, packing=packing)
    assert len(rows) == len(expected["labels"])
    batch = rows.collate(list(rows))
    borders = expected.pop("cu_seqlens")
    assert "cu_seqlens" not in batch  # Qwen3.5 passes its own beside the other keywords, and would have it twice.
    expected |= {
        "cu_seq_lens_q": borders,
        "seq_idx": np.arange(len(borders) - 1).repeat(np.diff(borders)).reshape(-1, 24),
    }
    assert {key: batch[key].tolist() for key in expected} == {key: value.tolist() for key, value in expected.items()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"packing": "bfd"}, '"stream" or "whole"'),
        ({"packing": "whole", "overlong": "truncate"}, '"split", "cut" or "drop"'),
        ({"overlong": "cut"}, 'is for packing="whole"'),
        ({"packing": "whole", "overlong": "drop"}, "0 rows of 4.*Raise `length`"),
        ({"packing": "whole", "overlong": "drop", "weights": [1]}, "no document that fits"),
        ({"as_dict": True, "doc_ids": True}, "no `doc_ids`"),
        ({"ids": "ranks"}, '"plain" or "adaptive"'),
        ({"ids": "adaptive"}, "pass adaptive/a.h5"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        Loader(write_file(tmp_path / "a.h5", numbered(9)), 4, 2, **options)
