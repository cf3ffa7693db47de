"""Work follows change, and the result never depends on what was built before."""

import os
import shutil
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BYTES, TRAINED, Project, jsonl, prose

from tok_assets.arrays.encoding import Encoding
from tok_assets.errors import UserError
from tok_assets.sources import opening

EDITS = st.tuples(
    st.sampled_from(["append", "insert", "change", "delete", "repeat", "rename", "remove"]),
    st.sampled_from(["a/1.jsonl", "a/2.jsonl", "a/3/x.jsonl", "b/1.jsonl"]),
    st.integers(0, 29),
    st.sampled_from(["build", "refresh", None]),
)


@pytest.mark.slow
@settings(max_examples=12)
@given(edits=st.lists(EDITS, min_size=1, max_size=6), tokenizer=st.sampled_from([BYTES, TRAINED]), dedup=st.booleans())
def test_any_edits_and_then_a_build_equal_a_clean_build(shrink, edits, tokenizer, dedup):
    shrink(1024)
    files = {"a/0.jsonl": prose(30, 1), "a/1.jsonl": prose(30, 2), "b/0.jsonl": prose(5, 3), "b/1.jsonl": prose(30, 4)}
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        edited, clean = (Project(folder).configure(tokenizer, dedup=dedup) for folder in (first, second))
        edited.write({name: jsonl(*texts) for name, texts in files.items()}).build()
        for step, (edit, name, at, then) in enumerate(edits):
            texts, new = files.pop(name, []), prose(3, 10 + step)
            (edited.corpora / name).unlink(missing_ok=True)
            name = name.replace(".jsonl", f"{step}.jsonl") if edit == "rename" else name
            if edit != "remove":
                inserted = {"insert": new, "change": new[:1], "repeat": files["a/0.jsonl"][:9]}.get(edit, [])
                stop = at + {"change": 1, "delete": 7}.get(edit, 0)
                files[name] = [*texts[:at], *inserted, *texts[stop:], *(new if edit == "append" else [])]
                edited.write({name: jsonl(*files[name])})
            if then:
                getattr(edited, then)()
        edited.build()
        clean.write({name: jsonl(*texts) for name, texts in files.items()}).build()
        assert edited.outputs() == clean.outputs()
        assert not list((edited.out / "work").iterdir())


@pytest.fixture
def built(project, shrink):
    """A large file, which is read in slices, and many small ones, which are read in groups."""
    shrink(1024)
    small = {f"c/small/{number:03}.txt": text for number, text in enumerate(prose(200, seed=1))}
    project.write({"c/large.jsonl": jsonl(*prose(600)), **small}).build()
    return project


def rewrite(project, change):
    project.write({"c/large.jsonl": jsonl(*change(prose(600)))})


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        lambda project: rewrite(project, lambda texts: texts + prose(3, 9)),
        lambda project: rewrite(project, lambda texts: prose(3, 9) + texts),
        lambda project: rewrite(project, lambda texts: [*texts[:300], "changed", *texts[301:]]),
        lambda project: rewrite(project, lambda texts: texts[:40] + texts[45:]),
        lambda project: project.write({"c/small/100a.txt": "new"}),
        lambda project: (project.corpora / "c/small/050.txt").unlink(),
        lambda project: (project.corpora / "c/small/050.txt").rename(project.corpora / "c/small/150a.txt"),
    ],
)
def test_an_edit_encodes_only_what_is_near_it(built, edit):
    edit(built)
    assert 0.9 < built.refresh().outcomes["tokens", "c"].reused_share < 1


def test_touching_or_copying_files_encodes_nothing(built):
    shutil.move(built.corpora, built.root / "old")
    shutil.copytree(built.root / "old", built.corpora, copy_function=shutil.copyfile)
    assert set(built.build().outcomes) == {("corpus", "c"), ("curated", "c")}


def test_only_changed_files_are_opened(built, monkeypatch):
    opened = []
    real = opening._open
    monkeypatch.setattr(opening, "_open", lambda *given: opened.append(given[1].path) or real(*given))
    assert not built.build().outcomes and not opened
    built.write({"c/small/120.txt": "other"}).refresh()
    assert "small/120.txt" in opened and "large.jsonl" not in opened and len(opened) < 70


def test_an_edit_that_keeps_size_and_time_is_noticed(project):
    project.write({"a.txt": "before"}).build()
    before = (path := project.corpora / "a.txt").stat()
    path.write_text("behind")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.refresh()
    assert project.documents("a") == ["behind"]


def test_an_interrupted_run_resumes_and_leaves_one_file(project, shrink, monkeypatch):
    shrink(1024)
    project.write({"a.jsonl": jsonl(*prose(400))})
    encode = Encoding.encode
    for _ in range(3):
        budget = iter(range(15))

        def encode_some(*arguments, budget=budget):
            if next(budget, None) is None:
                raise UserError("stopped")
            return encode(*arguments)

        with monkeypatch.context() as patch, pytest.raises(UserError, match="stopped"):
            patch.setattr(Encoding, "encode", encode_some)
            project.build()
        assert len(list(project.out.glob("work/*/*"))) <= 2 and not (project.out / "tokens").exists()
    assert project.build().outcomes["tokens", "a"].reused_share > 0.3
    assert project.documents("a") == prose(400)


def test_a_refit_keeps_the_earlier_ids_where_load_can_pin_them(project):
    project.configure(TRAINED).write({"a.jsonl": jsonl(*prose(200))}).build()
    before = project.outputs()
    project.write({"b.jsonl": jsonl(*["zzzz qqqq"] * 900)}).refresh()
    assert all(project.outputs()[name] == content for name, content in before.items())

    assert [notice.split(".")[0] for notice in project.build().notices] == [
        "The tokenizer and its ids have changed",
        "The adaptive ids have changed",
    ]
    rank_map, tokenizer = sorted((project.out / "history").iterdir())
    with pytest.raises(UserError, match="made for another vocabulary"):
        project.configure(f'{TRAINED}[adaptive]\nload = "{rank_map}"').build()
    project.configure(f'[tokenizer]\nload = "{tokenizer}"\n[adaptive]\nload = "{rank_map}"').build()
    assert all(project.outputs()[name] == before[name] for name in ("tokenizer.json", "tokens/a.h5", "adaptive/a.h5"))


def test_adaptive_arrays_can_be_left_out(project):
    project.configure(f"{BYTES}[adaptive]\nenabled = false").write({"a.txt": "text"}).command("build")
    assert set(project.outputs()) == {"tokenizer.json", "tokens/a.h5", "counts/a.h5"}
