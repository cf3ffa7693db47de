import errno
import shutil
import subprocess
import sys

import pytest

from tok_assets.errors import UserError
from tok_assets.exports import folder as folder_module
from tok_assets.exports.folder import MANIFEST, export_folder


def write(out, files):
    with export_folder(out) as folder:
        for name, text in files.items():
            with folder.create(name) as output:
                output.write(text.encode())


def contents(out):
    paths = [path for path in out.rglob("*") if path.name != MANIFEST]
    return {str(path.relative_to(out)): path.read_text() if path.is_file() else None for path in paths}


def test_a_new_export_replaces_the_old_and_nothing_else(tmp_path):
    write(tmp_path / "first", {"a": "old", "b": "old", "val/c": "old"})
    out = shutil.copytree(tmp_path / "first", tmp_path / "copied", copy_function=shutil.copyfile)
    (out / "notes").write_text("mine")
    write(out, {"a": "new"})
    assert contents(out) == {"a": "new", "notes": "mine"}


@pytest.mark.parametrize("name", ["rewritten", "stale", "added"])
def test_a_users_file_is_neither_overwritten_nor_deleted(tmp_path, name):
    write(tmp_path, {"rewritten": "old", "stale": "old"})
    (tmp_path / name).write_text("own")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name} is in the way"):
        write(tmp_path, {"rewritten": "new", "added": "new"})
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path, {"a": "old"})
    monkeypatch.setattr(folder_module, "write_at", no_room)
    with pytest.raises(UserError, match="No space left"):
        write(tmp_path, {"a": "new"})
    assert contents(tmp_path) == {"a": "old"}


def test_the_next_export_cleans_up_after_a_kill_between_renames(tmp_path):
    script = """
import os, pathlib, sys
from tok_assets.exports import folder
publish = folder.publish
folder.publish = lambda *paths: (publish(*paths), os._exit(9))
with folder.export_folder(pathlib.Path(sys.argv[1])) as out:
    for name in "new", "old":
        with out.create(name) as output:
            output.write(b"killed")
"""
    write(tmp_path, {"old": "old"})
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert [(tmp_path / name).read_text() for name in ("new", "old")] == ["killed", "old"]
    write(tmp_path, {"last": "last"})
    assert contents(tmp_path) == {"last": "last"}


def test_one_export_at_a_time(tmp_path):
    with export_folder(tmp_path), pytest.raises(UserError, match="Another export"):
        write(tmp_path, {"a": "new"})
