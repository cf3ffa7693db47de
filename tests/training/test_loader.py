import json
from collections import Counter
from itertools import chain, islice, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training_files import numbered, quick, write_file

from tok_assets.errors import UserError
from tok_assets.training import loader as loader_module
from tok_assets.training.loader import Loader
from tok_assets.training.order import Order
from tok_assets.training.shuffle import shuffled

LENGTH = 4
N_WINDOWS = [50, 30, 7]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each id occurs once, so a window's last input names it, and its thousands name its file."""
    folder = tmp_path_factory.mktemp("loader")
    return [
        write_file(folder / f"{n}.h5", [list(range(1000 * n, 1000 * n + size * LENGTH))], vocab_size=4000)
        for n, size in enumerate(N_WINDOWS, 1)
    ]


def names(batches):
    return [name for batch in batches for name in batch[0][:, -1].tolist()]


def endless(loader):
    return chain.from_iterable(repeat(loader))


@quick
@given(st.integers(1, 3000), st.integers(0, 2**64))
def test_each_pass_of_the_shuffle_is_a_permutation(size, seed):
    passes = shuffled(np.arange(3 * size), size, seed).reshape(3, size)
    assert (np.sort(passes) == np.arange(size)).all()


def test_the_shuffle_is_even():
    orders = Counter(map(tuple, shuffled(np.arange(4 * 12_000), 4, seed=0).reshape(-1, 4).tolist()))
    assert len(orders) == 24
    assert 400 < min(orders.values()) <= max(orders.values()) < 600
    order = shuffled(np.arange(100_000), 100_000, seed=0)
    assert abs(np.corrcoef(order, np.arange(100_000))[0, 1]) < 0.01
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.01


def test_the_shuffle_needs_no_table_and_saved_states_can_rely_on_it():
    """If this order changes, STATE_VERSION must rise."""
    assert shuffled(np.array([0, 1, 10**15]), 10**15 + 3, seed=1).tolist() == [
        720123136734874,
        710623961458490,
        600677890117649,
    ]


@quick
@given(st.lists(st.floats(0.001, 1000), min_size=1, max_size=6), st.sampled_from([0, 10**11]))
def test_weights_hold_over_every_stretch_and_skip_no_window(weights, start):
    sources, windows = Order((10**12,) * len(weights), tuple(weights), 10**13, 0, False)[start + np.arange(2000)]
    for source, weight in enumerate(weights):
        assert (np.diff(windows[sources == source]) == 1).all()
        due = np.arange(1, 2001) * weight / sum(weights)
        assert np.abs(np.cumsum(sources == source) - due).max() <= len(weights)


def test_an_epoch_has_every_window_once_and_the_next_another_order(files):
    loader = Loader([file.path for file in files], LENGTH, 8)
    first, second = list(loader), list(loader)
    in_order = names(file.windows(LENGTH)[:] for file in files)
    assert sorted(names(first)) == sorted(names(second)) == in_order
    assert in_order != names(first) != names(second)
    assert names(Loader(files, LENGTH, 8)) == names(first) != names(Loader(files, LENGTH, 8, seed=1))
    assert names(Loader(files, LENGTH, 8, shuffle=False)) == in_order
    assert (loader.epoch, len(loader)) == (2, len(first))
    for inputs, targets in first:
        assert (targets[:, 1:] == inputs[:, 1:] + 1).all()
        assert inputs.dtype == targets.dtype == np.int64
        assert targets.flags.c_contiguous


def test_mixed_batches_keep_their_rows_together(tmp_path):
    sources = [write_file(tmp_path / f"{name}.h5", numbered(30, name)) for name in "ab"]
    expected = [np.stack(window).tolist() for source in sources for window in source.windows(16, doc_ids=True)]
    rows = [row for batch in Loader(sources, 16, 5, doc_ids=True) for row in np.stack(batch, axis=1).tolist()]
    assert sorted(rows) == sorted(expected)


def test_a_dict_gives_the_weights(files):
    seen = names(islice(Loader({files[0].path: 0.2, files[2]: 0.8}, LENGTH, 10), 5))
    assert Counter(name // 1000 for name in seen) == {1: 10, 3: 40}


def test_sources_that_would_mislead_are_refused(tmp_path):
    file = write_file(tmp_path / "a.h5", numbered(40))
    for sources, options, message in [
        (file.hold_out(0.3), {}, "validation side of .* would be mixed"),
        ({file}, {}, "a set, whose order differs"),
        ({file: 1}, {"weights": [1]}, "bring their own weights"),
        ({file: "1"}, {}, "Give 1 number"),
        ({file: 0}, {}, "not all 0"),
        (file, {"weights": {0.5: 1}}, "as a dict"),
        ([(file, 1)], {}, "is not a source"),
        (None, {}, "None is not a source"),
    ]:
        with pytest.raises(UserError, match=message):
            Loader(sources, 8, 2, **options)


def test_a_weighted_source_repeats_only_when_it_is_used_up(files):
    seen = names(islice(endless(Loader(files, LENGTH, 1, weights=[1, 0, 3])), 200))
    assert Counter(name // 1000 for name in seen) == {1: 50, 3: 150}
    assert len({name for name in seen if name < 2000}) == 50
    assert set(Counter(name for name in seen if name > 3000).values()) == {21, 22}


@quick
@given(st.integers(1, 5), st.integers(1, 9), st.booleans())
def test_ranks_are_disjoint_and_in_step(files, monkeypatch, world_size, batch_size, drop_last):
    monkeypatch.setattr(loader_module, "PLANNED_ROWS", 10)
    loaders = [
        Loader(files, LENGTH, batch_size, drop_last=drop_last, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    whole = Loader(files, LENGTH, 100)
    n_used = 87 - 87 % (world_size * (batch_size if drop_last else 1))
    for _ in range(2):
        steps = list(zip(*loaders, strict=True))
        assert names(chain.from_iterable(steps)) == names(whole)[:n_used]
        assert len(steps) == len(loaders[0])
        assert all(len({len(batch.inputs) for batch in step}) == 1 for step in steps)


@quick
@given(st.integers(0, 30), st.sampled_from([None, [5, 1, 2]]), st.sampled_from([1, 3]), st.integers(1, 9))
def test_a_run_resumes_exactly_on_other_ranks(files, n_steps, weights, world_size, batch_size):
    def ranks(world_size, batch_size):
        return [
            Loader(files, LENGTH, batch_size, weights=weights, rank=rank, world_size=world_size)
            for rank in range(world_size)
        ]

    def run(loaders, n_steps):
        return names(chain.from_iterable(islice(zip(*map(endless, loaders), strict=True), n_steps)))

    before, after = ranks(4 - world_size, 4), ranks(world_size, batch_size)
    seen, position = run(before, n_steps), before[0].position
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[-1].state_dict())))
    order = run(ranks(1, 87), 6)
    n_left = -position % 87
    resumed = names(chain.from_iterable(zip(*after, strict=True)))
    assert seen == order[:position]
    if n_left >= world_size:  # What is too little for a step on every rank is passed over.
        assert resumed == order[position : position + n_left - n_left % world_size]
    else:
        assert resumed == order[position + n_left :][:87]


def test_the_launcher_gives_the_rank(files, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert names(Loader(files, LENGTH, 1)) == names(Loader(files, LENGTH, 1, rank=0, world_size=1))[1::3]


def test_a_state_is_refused_where_it_would_mean_something_else(tmp_path):
    file = write_file(tmp_path / "a.h5", numbered(40))
    state = Loader(file, 8, 2).state_dict()
    Loader(write_file(tmp_path / "moved.h5", numbered(40)), 8, 2).load_state_dict(state)
    for loader, message in [
        (Loader(write_file(tmp_path / "a.h5", numbered(41)), 8, 2), r"data has changed.*a\.h5.*start the data anew"),
        (Loader(file.hold_out(0.3)[0], 8, 2), "data has changed"),
        (Loader(write_file(tmp_path / "b.h5", numbered(40), adaptive=True), 8, 2), "another vocabulary.*history/"),
        (Loader(file, 9, 2), "length=8, not 9"),
        (Loader(file, 8, 2, seed=1), "seed=0, not 1"),
        (Loader(file, 8, 2, weights=[1]), "weights=None"),
    ]:
        with pytest.raises(UserError, match=message):
            loader.load_state_dict(state)
    with pytest.raises(UserError, match="not a state"):
        Loader(file, 8, 2).load_state_dict({"model": 1})


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ({"adaptive": True}, {}, "different vocabularies"),
        ({"split": "validation"}, {}, "mixed into training data"),
        ({}, {"weights": [1]}, "Give 2 number"),
        ({}, {"weights": [1, float("nan")]}, "Give 2 number"),
        ({}, {"weights": [1, 1]}, "too few for one window"),
        ({}, {"rank": 1}, "Give both"),
        ({}, {"rank": 2, "world_size": 2}, "Give both"),
        ({}, {"rank": 0, "world_size": 1000}, "Lower `length`"),
    ],
)
def test_mistakes_are_refused(tmp_path, second, options, message):
    sources = [write_file(tmp_path / "a.h5", numbered(40)), write_file(tmp_path / "b.h5", ["short"], **second)]
    with pytest.raises(UserError, match=message):
        Loader(sources, 8, 2, **options)
