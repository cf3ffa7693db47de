"""Runs that go on from a state after their sources, weights or release have changed."""

import json
from collections import Counter
from itertools import chain, islice, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from training_files import ROOT, quick, write_file

from tok_assets.errors import UserError
from tok_assets.training import cursor, packed
from tok_assets.training.loader import Loader
from tok_assets.training.reader import TokenFile
from tok_assets.training.shuffle import shuffled

N_ROWS = [49, 30, 7, 12]
# The first release wrote these files, saved the states and gave the batches that follow them. Never make them anew.
FIXTURES = ROOT / "tests/fixtures/loader-state-1"
RELEASED = [json.loads(line) for line in (FIXTURES / "states.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each row of two tokens is one document, in either packing. Its id names it, and the thousands name its file."""
    folder = tmp_path_factory.mktemp("changes")
    return [
        write_file(folder / f"{n}.h5", [[1000 * (n + 1) + row] for row in range(size + 1)], vocab_size=6000)
        for n, size in enumerate(N_ROWS)
    ]


def take(loader, n_steps):
    return [batch.inputs.tolist() for batch in islice(chain.from_iterable(repeat(loader)), n_steps)]


def names(batches):
    return [row[-1] for batch in batches for row in batch]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict(), sort_keys=True))


def released_sources(case):
    files = [TokenFile(FIXTURES / f"{name[0]}.h5") for name in case["sources"]]
    return [f.hold_out(0.3)[0] if "train" in name else f for f, name in zip(files, case["sources"], strict=True)]


@pytest.mark.parametrize("case", RELEASED)
def test_released_states_resume_with_the_same_batches(case):
    resumed, fresh = (Loader(released_sources(case), 6, 3, **case["options"]) for _ in range(2))
    resumed.load_state_dict(case["state"])
    assert resumed.step == case["steps"]
    assert take(resumed, len(case["inputs"])) == case["inputs"]
    assert resumed.epoch == case["epoch"]
    assert take(fresh, case["steps"] + len(case["inputs"]))[case["steps"] :] == case["inputs"]


def test_released_states_take_changes_as_far_as_they_can():
    alone, unweighted, weighted = RELEASED[:3]
    a, b = released_sources(unweighted)
    grown = Loader([b, a], 6, 3)
    grown.load_state_dict(alone["state"], allow_changes=True)
    rest_of_a = chain.from_iterable(alone["inputs"][: len(Loader(a, 6, 3)) - alone["steps"]])
    rows = [row for batch in grown for row in batch.inputs.tolist()]
    assert sorted(rows) == sorted([*rest_of_a, *b.windows(6)[:].inputs.tolist()])

    shrunk, whole = Loader({b: 1}, 6, 1, seed=1), Loader(released_sources(weighted), 6, 3, **weighted["options"])
    shrunk.load_state_dict(weighted["state"], allow_changes=True)
    corpora = [row.corpus for n in range(len(weighted["inputs"])) for row in whole.explain(weighted["steps"] + n)]
    of_b = [[row] for row, name in zip(chain(*weighted["inputs"]), corpora, strict=True) if name == "b"]
    assert take(shrunk, len(of_b)) == of_b

    with pytest.raises(UserError, match="Load it once with the sources that it was saved with"):
        Loader(b, 6, 3, seed=7).load_state_dict(unweighted["state"], allow_changes=True)


@quick
@given(st.integers(1, 3000), st.integers(0, 2**64))
def test_the_shuffle_can_be_undone(size, seed):
    items = shuffled(5 * size + np.arange(size), size, seed)
    assert (shuffled(5 * size + items, size, seed, inverse=True) == np.arange(size)).all()


legs = st.tuples(
    st.lists(st.integers(0, 3), min_size=1, max_size=4, unique=True),
    st.none() | st.lists(st.sampled_from([0, 0.1, 1, 2.5]), min_size=4, max_size=4).map(lambda w: [w[0] or 1, *w[1:]]),
    st.integers(1, 9),
    st.integers(0, 25),
)


@pytest.mark.slow
@settings(quick, max_examples=120)
@given(st.lists(legs, min_size=2, max_size=5), st.sampled_from(["stream", "whole"]), st.booleans())
def test_no_source_repeats_or_skips_a_row_through_any_changes(files, monkeypatch, legs, packing, shuffle):
    monkeypatch.setattr(cursor, "SCAN_ROWS", 16)
    monkeypatch.setattr(packed, "GROUP_DOCS", 16)
    monkeypatch.setattr(packed, "RUN_DOCS", 4)
    cursor._left_before_each_scan.cache_clear()
    seen, state, n_taken = [], None, 0
    for chosen, weights, batch_size, n_steps in legs:
        options = {"weights": weights and weights[: len(chosen)], "packing": packing, "shuffle": shuffle}
        loader, twin = (Loader([files[n] for n in chosen], 2, batch_size, **options) for _ in range(2))
        if state:
            loader.load_state_dict(state, allow_changes=True)
        seen += names(take(loader, n_steps // 2))
        twin.load_state_dict(saved(loader))  # Once a change is made, the new state needs no permission.
        rest = take(loader, n_steps - n_steps // 2)
        assert take(twin, len(rest)) == rest
        seen, state, n_taken = seen + names(rest), saved(loader), n_taken + n_steps
        assert loader.step == twin.step == n_taken
    cursor._left_before_each_scan.cache_clear()
    for n, size in enumerate(N_ROWS):
        own, size = [name for name in seen if name // 1000 == n + 1], size + (packing == "whole")
        passes = [own[start : start + size] for start in range(0, len(own), size)]
        assert all(len(set(one_pass)) == len(one_pass) for one_pass in passes)


def test_the_epoch_of_a_change_ends_when_every_row_has_been_seen(files):
    before, after = Loader(files[:3], 2, 5), Loader([files[3], files[0], files[1]], 2, 4)
    seen = names(take(before, 8))
    after.load_state_dict(saved(before), allow_changes=True)
    assert after.epoch == 0
    seen += names(batch.inputs.tolist() for batch in after)
    everything = sorted(names(take(Loader(after.sources, 2, 100), 1)))
    assert sorted(name for name in seen if name // 1000 != 3) == everything
    assert after.epoch == 1
    assert sorted(names(batch.inputs.tolist() for batch in after)) == everything


def test_new_weights_hold_from_the_change_on_and_a_changed_source_starts_anew(tmp_path, files):
    before = Loader({files[0]: 9, files[1]: 1}, 2, 10)
    take(before, 3)
    grown = write_file(tmp_path / "1.h5", [[2000 + row] for row in range(41)], vocab_size=6000)
    after = Loader({files[0]: 1, grown: 4}, 2, 10)
    after.load_state_dict(saved(before), allow_changes=True)
    seen = names(take(after, 5))
    assert Counter(name // 1000 for name in set(seen)) == {1: 10, 2: 40}


def test_the_refusal_names_the_way_on(files):
    loader = Loader(files[:2], 2, 4, weights=[1, 2])
    take(loader, 1)
    for other in Loader(files[:3], 2, 4, weights=[1, 2, 3]), Loader(files[:2], 2, 4, weights=[2, 1]):
        with pytest.raises(UserError, match="allow_changes=True"):
            other.load_state_dict(saved(loader))
    for options, message in ({"seed": 1}, "seed=0, not 1"), ({"packing": "whole"}, "packing=stream, not whole"):
        with pytest.raises(UserError, match=message):
            Loader(files, 2, 4, **options).load_state_dict(saved(loader), allow_changes=True)
    for damage, message in ({"version": 3}, "later release"), ({"course": {"order": 1}}, "damaged"):
        with pytest.raises(UserError, match=message):
            loader.load_state_dict(saved(loader) | damage)


@quick
@given(st.integers(1, 3), st.integers(1, 9), st.booleans(), st.sampled_from([None, [3, 1]]))
def test_explain_names_the_documents_of_any_step(files, world_size, batch_size, drop_last, weights):
    def make(rank):
        options = {"weights": weights, "drop_last": drop_last, "rank": rank, "world_size": world_size}
        return Loader([files[0].hold_out(0.2)[0], files[3]], 2, batch_size, **options)

    loader, resumed = make(world_size - 1), make(0)
    batches = take(loader, 30)
    resumed.load_state_dict(saved(loader))
    for step, batch in enumerate(batches):
        rows = resumed.explain(step, rank=world_size - 1)
        assert rows == loader.explain(step)
        assert [[1000 * (int(row.corpus) + 1) + n for n in row.documents] for row in rows] == [r[1:] for r in batch]


def test_explain_counts_steps_across_a_change_and_refuses_those_before_it(files):
    before, after = Loader(files[0], 2, 4), Loader(files[0], 2, 7)
    take(before, 15)
    after.load_state_dict(saved(before))
    assert [1000 + row.documents[0] for row in after.explain(16)] == names(take(after, 2)[1:])
    with pytest.raises(UserError, match="changed at step 15"):
        after.explain(14)
