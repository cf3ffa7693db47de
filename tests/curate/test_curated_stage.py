"""How selections stay current: across corpora, through refreshes, and in Dagster."""

import random

import pytest
from plain_rules import curate, dropped, page
from support import TRAINED, Project, jsonl

from tok_assets.curate import near
from tok_assets.graph.status import status_of

PAGES = [page(seed) for seed in range(30)]
BOTH = curate(duplicates="near", decontaminate=True)


def stale(project):
    with project.open_run() as run:
        return status_of(run).stale


def test_held_out_copies_are_left_out_by_default_and_short_ones_counted(project):
    project.write({"a.jsonl": jsonl(*PAGES[:3], "Yes"), "val.jsonl": jsonl("Yes", PAGES[1])})
    said = project.command("build").said
    assert "a: 1 of 4 left out (held-out copy 1)" in said and "1 held-out copies under 200 bytes" in said
    assert project.documents("a") == [PAGES[0], PAGES[2], "Yes"]
    assert "a.jsonl:3" in project.command("show", "a", "1").said
    assert "held-out copy 1" in project.command("inspect", "a").said
    assert "a: verified, 3 documents" in project.command("verify").said
    project.configure(curate(keep_held_out_copies=True)).refresh()
    assert len(project.documents("a")) == 4 and not dropped(project, "a")


@pytest.mark.parametrize("settings", [{}, {"keep_held_out_copies": True, "decontaminate": True}])
def test_a_refresh_does_not_hand_a_held_out_copy_to_training(project, settings):
    project.configure(curate(**settings)).write({"test.jsonl": jsonl(PAGES[9])})
    project.write({"a.jsonl": jsonl(*PAGES[:3]), "val.jsonl": jsonl(*PAGES[2:6])}).build()
    run = project.write({"val.jsonl": jsonl(*PAGES[3:6])}).refresh()
    assert "1 documents that `val` held out" in str(run.failures["val"])
    (project.corpora / "val.jsonl").unlink()
    assert "1 documents that `val` held out" in str(project.refresh().failures["a"])
    assert project.documents("a") == PAGES[:2]
    assert sum("now training data in `a`" in notice for notice in project.build().notices) == 1
    assert project.documents("a") == PAGES[:3] and not stale(project)


def test_the_tokenizer_learns_only_from_what_is_kept(project, tmp_path):
    project.write({"a.jsonl": jsonl(*PAGES, *["zzzq " * 50] * 9), "val.jsonl": jsonl("zzzq " * 50)})
    clean = Project(tmp_path / "clean").write({"a.jsonl": jsonl(*PAGES)})
    for each in (project, clean):
        each.configure(TRAINED).build()
    assert project.outputs()["tokenizer.json"] == clean.outputs()["tokenizer.json"]


@pytest.mark.slow
def test_any_edits_and_a_refresh_of_one_corpus_equal_a_cold_build(project, shrink, tmp_path):
    shrink()
    generator = random.Random(0)

    def texts(name):
        return jsonl(name, *(text + generator.choice(["", " too"]) for text in generator.sample(PAGES, 12)))

    files = {f"{name}.jsonl": texts(name) for name in "abc"} | {"val.jsonl": jsonl(PAGES[0])}
    project.configure(BOTH).write(files).build()
    for number, name in enumerate(["a", "val", "b", "a"]):
        files[f"{name}.jsonl"] = jsonl(*PAGES[:5]) if name == "val" else texts(name)
        project.write({f"{name}.jsonl": files[f"{name}.jsonl"]})
        with project.open_run() as run:
            run.select([stage for stage in run.stages if not run.stages[stage].is_fit], [name])
            for stage in run.stages:
                for _, future in run.checked_outputs(stage, run.due(stage)):
                    run.publish(future.result())
        cold = Project(tmp_path / str(number)).configure(BOTH).write(files)
        cold.build()
        assert not stale(project)
        for each in "abc":
            assert (project.documents(each), dropped(project, each)) == (cold.documents(each), dropped(cold, each))


def test_only_new_text_is_signed_and_a_damaged_cache_is_made_anew(project, shrink, monkeypatch):
    shrink()
    project.configure(curate(duplicates="near")).write({"a.jsonl": jsonl(*PAGES)}).build()
    signed, sign = [], near._sign_part
    monkeypatch.setattr(near, "_sign_part", lambda *task: signed.append(task[-1].n_docs) or sign(*task))
    project.write({"a.jsonl": jsonl(*PAGES, f"{PAGES[0]} too")}).refresh()
    assert 0 < sum(signed) < 5 and project.documents("a") == PAGES
    for path in project.out.glob("curated/a.cache/*/*/*"):
        path.write_bytes(bytes(path.stat().st_size))
    project.write({"a.jsonl": jsonl(*PAGES, f"{PAGES[0]} too", f"{PAGES[9]} too")}).refresh()
    assert project.documents("a") == PAGES


@pytest.mark.parametrize("lost", ["a.selection", "a.dropped.parquet"])
def test_a_selection_without_one_of_its_files_is_made_anew(project, lost):
    project.configure(dedup=True).write({"a.jsonl": jsonl("x", "x")}).build()
    (project.out / "curated" / lost).unlink()
    assert stale(project) == ["a"]
    assert set(project.refresh().outcomes) == {("curated", "a")}
    assert dropped(project, "a") == [("a.jsonl", 2, "dedup", "a:a.jsonl:1")]


@pytest.mark.slow
def test_an_older_selection_of_assets_takes_curated_and_other_corpora_along(project):
    project.configure(curate(duplicates="exact")).write({"a.jsonl": jsonl("a"), "b.jsonl": jsonl("b", "both")}).build()
    project.write({"a.jsonl": jsonl("a", "both", "a")})
    selection = ["--select", "corpus,tokens,counts,adaptive", "--partition", "a"]
    project.command("asset", "materialize", "-m", "tok_assets.definitions", *selection, program="dagster")
    assert (project.documents("a"), project.documents("b"), stale(project)) == (["a", "both"], ["b"], [])
    assert "b.h5" in project.write({"a.jsonl": jsonl("a", "new text")}).command("refresh", "a").said
    assert project.documents("b") == ["b", "both"]
