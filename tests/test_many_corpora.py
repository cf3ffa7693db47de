"""Many small corpora are built side by side, and each has outputs, changes and faults of its own."""

import os
from pathlib import Path

import pytest
from support import BYTES, flip, jsonl, prose

from tok_assets.cli import build as build_command
from tok_assets.errors import Damaged, UserError, damaged_file
from tok_assets.runtime import pool
from tok_assets.runtime.files import random_name

TWO_WORKERS = f"{BYTES}[compute]\nworkers = 2\n"
CORPORA = {f"c{number:02}": prose(3, seed=number) for number in range(10)}


@pytest.fixture
def many(project):
    return project.configure(TWO_WORKERS).write({f"{name}.jsonl": jsonl(*CORPORA[name]) for name in CORPORA})


def documents(project):
    return {name: project.documents(name) for name in CORPORA}


@pytest.mark.slow
def test_the_command_builds_them_on_workers_while_dagster_asks_for_each(many):
    many.write({"large.jsonl": jsonl(*prose(pool.INLINE_BYTES // 5000, n_words=1000))}).command("build")
    assert documents(many) == CORPORA
    many.command("verify")
    assert not list(many.out.glob("work/*"))


def test_an_edit_leaves_the_others_alone(many):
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


@pytest.mark.slow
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


def test_damage_that_comes_back_under_new_names_ends_the_repairs(project, monkeypatch):
    attempts = []

    def fail(run):
        attempts.append(run)
        assert len(attempts) < 10
        raise damaged_file(Path(f"work/tokens-a.unfinished/{random_name()}.ids"))

    monkeypatch.setattr(build_command, "_build", fail)
    with pytest.raises(Damaged):
        build_command.build(project.root / "tok-assets.toml")
    assert len(attempts) == 4


def test_a_file_that_cannot_be_put_in_place_is_named_and_leaves_no_draft(many):
    (many.out / "tokens/c00.h5").mkdir(parents=True)
    with pytest.raises(UserError, match=r"tokens/c00.h5: Is a directory"):
        many.build()
    assert not list(many.out.glob("work/*/*.h5"))


def test_a_file_system_without_hard_links_gets_copies(many, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    many.build()
    assert documents(many) == CORPORA
