"""`clean` and `--source`: no output is lost because its source is out of reach."""

import re
import shutil

import pytest
from support import BYTES, jsonl, prose

from tok_assets import UserError
from tok_assets.graph.added_sources import remember


def built(project):
    return sorted(path.stem for path in project.out.glob("tokens/*.h5"))


@pytest.mark.parametrize("settings", [BYTES, f'{BYTES}[corpus.far]\nsource = "far.txt"\n'])
def test_an_empty_mount_point_loses_nothing(project, cli, settings):
    project.configure(settings).write({"a.txt": "one", "b/1.txt": "two", "../../far.txt": "three"}).build()
    before = project.outputs()
    shutil.rmtree(project.corpora)
    (project.corpora / "lost+found").mkdir(parents=True)
    project.write({"README.md": "Mount the disk here."})
    assert "may only be out of reach: a, b." in cli("clean")
    assert re.search("no corpora|it held the corpus `a`", cli("build", code=1))
    assert project.outputs() == before
    cli("clean", "a")
    assert "a" not in built(project) and "b" in built(project) and not list(project.out.glob("*/a*"))
    cli("clean", "b")
    cli("build", code=0 if "far" in settings else 1)


def test_a_refresh_of_one_corpus_speaks_of_that_one(project, cli):
    project.write({"a.txt": "one", "b.txt": "two"}).build()
    project.write({"b.txt": "edited"})
    assert cli("refresh", "a").strip() == "Up to date: a."


def test_a_mounted_disks_own_folder_is_no_corpus(project):
    (project.write({"a.txt": "one"}).corpora / "lost+found").mkdir()
    assert list(project.build().sources) == ["a"]


def test_a_build_keeps_a_corpus_whose_folder_is_empty(project, cli):
    project.write({"a.txt": "one", "b/1.txt": "two"}).build()
    (project.corpora / "b/1.txt").unlink()
    assert "no documents" in cli("build", code=1)
    cli("clean")
    assert project.documents("b") == ["two"]
    assert "Deleted the outputs of: b." in cli("clean", "b")


def test_a_source_from_the_command_line_is_remembered_until_it_is_cleaned(project, cli):
    project.write({"a.txt": "one", "../notes/train.txt": "seen", "../notes/test.txt": "unseen"})
    assert "does not exist" in cli("build", "--source", "data/typo", code=1)
    assert ["notes.test", "test"] in [line.split()[:2] for line in cli("build", "--source", "data/notes").splitlines()]
    cli("clean")
    project.write({"../notes/train.txt": "edited"})
    cli("refresh")
    assert built(project) == ["a", "notes", "notes.test"] and project.documents("notes") == ["edited"]

    (project.root / "data/notes").rename(project.root / "data/away")
    assert "run `tok-assets clean notes` to drop it" in cli("build", code=1)
    cli("clean")
    assert built(project) == ["a", "notes", "notes.test"]
    assert "Deleted the outputs of: notes, notes.test." in cli("clean", "notes")
    assert "notes" not in cli("build")


def test_a_remembered_source_can_move_into_the_corpora_folder(project, cli):
    project.write({"../notes.txt": "text"})
    cli("build", "--source", "data/notes.txt")
    (project.root / "data/notes.txt").rename(project.corpora / "notes.txt")
    assert "notes" in cli("build")


@pytest.mark.parametrize("command", ["build", "refresh"])
def test_a_built_corpus_that_has_moved_is_remembered_at_its_new_place(project, cli, command):
    project.write({"a.txt": "one", "notes/1.txt": "two"}).build()
    (project.corpora / "notes").rename(project.root / "notes")  # Its files stay as they were, so it is current.
    cli(command, "--source", "notes")
    cli("clean")
    assert built(project) == ["a", "notes"]


def test_a_source_that_gave_way_does_not_come_back(project):
    with project.write({"a.txt": "one", "../notes.txt": "old"}).open_run() as run:
        remember(run.store, "notes", str(project.root / "data/notes.txt"))
    project.write({"notes.txt": "new"}).build()
    (project.corpora / "notes.txt").unlink()
    assert "notes" not in project.refresh().sources and project.documents("notes") == ["new"]


def test_a_password_is_not_remembered(project):
    with project.write({"a.txt": "one"}).open_run() as run:
        remember(run.store, "web", "http://me:hunter2@127.0.0.1:9/web.txt")
    assert not any(b"hunter2" in path.read_bytes() for path in project.out.rglob("*") if path.is_file())
    with pytest.raises(UserError, match=r"The secret in .* is not stored\. It was given with --source"):
        project.build()


def test_clean_names_what_it_will_not_delete(project, cli):
    project.write({"abc.jsonl": jsonl(*prose(2))}).build()
    assert "still has its source" in cli("clean", "abc", code=1)
    assert "Did you mean `abc`" in cli("clean", "abd", code=1)
    assert built(project) == ["abc"]
