"""Many small corpora share tasks, and each still has outputs, changes and faults of its own."""

import gzip
import os
import shutil
import threading
from pathlib import Path

import pytest
from support import BYTES, Project, flip, jsonl, prose

from tok_assets import fits, pipeline, run, stages
from tok_assets.cli import build as build_command
from tok_assets.errors import Damaged, DamagedFile, UserError
from tok_assets.runtime import pool
from tok_assets.runtime.files import random_name
from tok_assets.tokenizer.encoder import Encoder

TWO_WORKERS = f"{BYTES}[compute]\nworkers = 2\n"
CORPORA = {f"c{number:02}": prose(3, seed=number) for number in range(24)}  # Six bundles of four.


@pytest.fixture
def many(project):
    return project.configure(TWO_WORKERS).write({f"{name}.jsonl": jsonl(*CORPORA[name]) for name in CORPORA})


def documents(project):
    return {name: project.documents(name) for name in CORPORA}


def test_bundles_give_the_outputs_of_corpora_built_one_by_one(many, tmp_path_factory, shrink, monkeypatch):
    shrink(4096)
    others = {
        "c03-large.jsonl": jsonl(*prose(300)),
        "c05-large-once-unpacked.jsonl.gz": gzip.compress(jsonl(*prose(2) * 100)),
        "c09-split/train.txt": "seen",
        "c09-split/test.txt": "unseen",
    }
    many.write(others).build()
    assert documents(many) == CORPORA and many.documents("c05-large-once-unpacked") == prose(2) * 100

    monkeypatch.setattr(run, "MAX_BUNDLE", 1)
    apart = Project(tmp_path_factory.mktemp("apart")).configure(f'{TWO_WORKERS}[paths]\ncorpora = "{many.corpora}"\n')
    apart.build()
    assert many.outputs() == apart.outputs()


def test_the_command_builds_them_on_workers_while_dagster_asks_for_each(many):
    many.write({"large.jsonl": jsonl(*prose(pool.INLINE_BYTES // 5000, n_words=1000))}).command("build")
    assert documents(many) == CORPORA
    many.command("verify")
    assert not list(many.out.glob("work/*"))


def test_an_edit_leaves_the_rest_of_its_bundle_alone(many):
    many.build()
    outcomes = many.write({"c05.jsonl": jsonl("edited")}).build().outcomes
    assert {name for asset, name in outcomes if asset in ("corpus", "tokens", "counts")} == {"c05"}
    assert documents(many) == CORPORA | {"c05": ["edited"]}


def test_bad_input_is_named_and_holds_back_no_other_corpus_in_a_refresh(many):
    many.build()
    many.write({"c05.jsonl": jsonl(*CORPORA["c05"]) + b"{broken", "c06.jsonl": jsonl(*CORPORA["c06"], "more")})
    with pytest.raises(UserError, match=r"c05\.jsonl:4"):
        many.build()
    assert [*many.refresh().failures] == ["c05"]
    assert documents(many) == CORPORA | {"c06": [*CORPORA["c06"], "more"]}


def test_damage_marks_its_own_file_alone(many):
    many.build()
    good = many.outputs()
    flip(many, "tokens/c05.h5", "hashes", 1)
    for path in many.out.glob("adaptive/*.h5"):
        path.unlink()
    with pytest.raises(Damaged, match=r"tokens/c05\.h5"):
        many.build()
    assert [name for asset, name in many.build().outcomes if asset == "tokens"] == ["c05"]
    assert many.outputs() == good


@pytest.mark.parametrize("asset", ["corpus", "tokens"])
def test_one_command_repairs_a_run_of_damaged_neighbours(many, asset):
    many.build()
    good = many.outputs()
    for name in list(CORPORA)[:8]:
        if asset == "corpus":
            os.truncate(next(many.out.glob(f"corpus/{name}/*.segment")), 0)
        else:
            flip(many, f"tokens/{name}.h5", "hashes", 1)
        (many.out / ("tokens" if asset == "corpus" else "adaptive") / f"{name}.h5").unlink()
    assert "Making it anew" in many.command("build").said
    assert many.outputs() == good


def test_damage_that_comes_back_under_new_names_ends_the_repairs(monkeypatch):
    attempts = []

    def fail(_, is_repair):
        attempts.append(is_repair)
        assert len(attempts) < 10
        raise DamagedFile(Path(f"work/tokens-a.unfinished/{random_name()}.ids"))

    monkeypatch.setattr(build_command, "_build", fail)
    with pytest.raises(Damaged):
        build_command.run(None)
    assert attempts == [False, True, True, True]


def test_the_engine_is_chosen_by_all_the_text_so_far_though_plans_come_first(many, monkeypatch):
    many.build()
    shutil.rmtree(many.out / "tokens")
    expected = []
    monkeypatch.setattr(Encoder, "expect", lambda _, n_bytes: expected.append(n_bytes))
    with many.open_run() as shared:
        corpora = [shared.store.corpus(name) for name in CORPORA]
        for each in [stages.plan_tokens(shared, corpus, fits.kept_tokenizer(shared)) for corpus in corpora]:
            stages.save_arrays(shared, [each])
    assert expected[-1] >= sum(corpus.n_bytes for corpus in corpora)


def test_a_file_that_cannot_be_put_in_place_frees_its_space_at_once(many):
    (many.out / "tokens/c00.h5").mkdir(parents=True)
    with many.open_run() as shared:
        with pytest.raises(UserError, match="Is a directory"):
            stages.current_tokens(shared, ("c00", "c01"), pipeline.begin_build(shared))
        assert not list(many.out.glob("work/*/*.h5"))


def test_a_step_in_two_bundles_is_done_once(project):
    has_begun, may_end, done = threading.Event(), threading.Event(), []

    def first(items):
        has_begun.set()
        assert may_end.wait(20)
        done.append(items)
        return [item.upper() for item in items]

    def second(items):
        done.append(items)
        may_end.set()
        return items

    with project.open_run() as shared:
        earlier = shared.in_background(lambda: shared.once_each({1: "a", 2: "b"}, first))
        assert has_begun.wait(20)
        assert shared.once_each({2: "b", 3: "c"}, second) == ["B", "c"]
        assert earlier.result() == ["A", "B"] and done == [["c"], ["a", "b"]]
