import errno
import itertools
import json
import os
import shutil
import signal

import pytest

from tok_assets.errors import UserError
from tok_assets.exports import folder as folder_module
from tok_assets.exports.folder import writing
from tok_assets.exports.formats import FORMATS
from tok_assets.exports.manifest import MANIFEST, read_manifest, stored_export
from tok_assets.exports.report import Report

OLD = {"a_0.bin": "old 0", "a_1.bin": "old 1", "a_2.bin": "old 2", "gone/b": "old b", "kept/c": "old c"}
NEW = {"a_0.bin": "new 0", "a_1.bin": "new 1", "added/d": "new d", "kept/c": "new c", "kept/e": "new e"}
CACHE = "a_0/cache/GPTDataset_indices/index.npy"
# Every call with which a switch changes a folder.
CHANGES = "link", "symlink", "replace", "rename", "unlink", "mkdir", "rmdir"


def write(out, files, fingerprint=""):
    with writing(out, fingerprint) as folder:
        for name, text in files.items():
            with folder.create(name) as output:
                output.write(text.encode())
        folder.commit(["corpus"], Report(), FORMATS["megatron"].caches)


def put(out, *names):
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")


def readable(out):
    return {name: (out / name).read_text() for name in OLD | NEW if (out / name).exists()}


def is_stopped(out, step, stop):
    """Export NEW in a child process, which gets the signal `stop` before its `step`-th change to the folder."""
    if not (child := os.fork()):
        steps = itertools.count()

        def counted(change):
            def call(*arguments, **options):
                if next(steps) == step:
                    signal.raise_signal(stop)
                return change(*arguments, **options)

            return call

        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for name in CHANGES:
                setattr(os, name, counted(getattr(os, name)))
            write(out, NEW, "new")
            os._exit(0)
        except KeyboardInterrupt:
            os._exit(130)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 130, -signal.SIGKILL)
    return code != 0


@pytest.fixture
def no_syncs(monkeypatch):
    """They matter to a power failure only, and would take most of the time."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)


def refuse_links(monkeypatch):
    def refuse(*arguments):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "symlink", refuse)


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


def test_one_export_at_a_time(tmp_path):
    with writing(tmp_path, ""), pytest.raises(UserError, match="Another export"):
        write(tmp_path, {"a": "new"})


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "old"), [(signal.SIGKILL, OLD), (signal.SIGKILL, {}), (signal.SIGINT, OLD)])
def test_a_signal_at_any_step_leaves_the_old_export_the_new_one_or_none(tmp_path, no_syncs, stop, old):
    seen = []
    for step in itertools.count():
        put(out := tmp_path / str(step), "notes", "kept/notes")
        if old:
            write(out, old, "old")
        put(out, CACHE)
        stopped = is_stopped(out, step, stop)
        seen.append(found := readable(out))
        assert found in (old, NEW, {})
        if found:  # A trainer that lists the folder meets no name that it cannot open.
            assert {name for name in OLD | NEW if os.path.lexists(out / name)} == found.keys()
            assert stored_export(out).fingerprint == ("new" if found == NEW else "old")
        else:
            assert stored_export(out) is None
        assert not (found == NEW and (out / CACHE).exists())
        assert read_manifest(out).corpora == ["corpus"] or not old

        write(out, {"a_0.bin": "last"})
        files = {name: text for name, text in contents(out).items() if text is not None}
        assert files == {"a_0.bin": "last", "notes": "mine", "kept/notes": "mine"}
        assert not any(path.is_symlink() for path in out.rglob("*"))
        if not stopped:
            break
    stages = [found for found, _ in itertools.groupby(seen)]
    assert stages == ([old, {}, NEW] if old and stop == signal.SIGKILL else [old, NEW])


def test_without_links_a_kill_never_leaves_files_of_both(tmp_path, no_syncs, monkeypatch):
    refuse_links(monkeypatch)
    for step in itertools.count():
        write(out := tmp_path / str(step), OLD)
        stopped = is_stopped(out, step, signal.SIGKILL)
        found = readable(out)
        assert found.items() <= OLD.items() or found.items() <= NEW.items()
        assert stored_export(out) is None or found in (OLD, NEW)
        write(out, {"last": "last"})
        assert {name for name, text in contents(out).items() if text} == {"last"}
        if not stopped:
            break
    assert found == NEW


def test_only_the_caches_of_changed_files_are_removed(tmp_path):
    caches = {stem: [f"{stem}/cache/GPTDataset_indices/a", f"{stem}_train_indexmap_9ns_doc_idx.npy"] for stem in "ab"}
    write(tmp_path, {"a.bin": "1", "b.bin": "1"})
    put(tmp_path, *caches["a"], *caches["b"], "index-cache/0f_doc_idx.npy", "a/cache/notes", "a_notes.npy")
    before, inode = contents(tmp_path), (tmp_path / "a.bin").stat().st_ino
    write(tmp_path, {"a.bin": "1", "b.bin": "1"}, "another fingerprint")
    assert (contents(tmp_path), (tmp_path / "a.bin").stat().st_ino) == (before, inode)
    assert stored_export(tmp_path).fingerprint == "another fingerprint"
    write(tmp_path, {"a.bin": "2", "b.bin": "1"})
    files = {name for name, text in contents(tmp_path).items() if text}
    assert files == {"a.bin", "b.bin", *caches["b"], "a/cache/notes", "a_notes.npy"}


def test_an_export_is_whole_whatever_else_the_folder_holds(tmp_path):
    assert stored_export(tmp_path / "nothing") is None
    write(tmp_path, OLD, "old")
    put(tmp_path, CACHE, "notes")
    assert stored_export(tmp_path).fingerprint == "old"
    (tmp_path / "kept/c").write_text("cut")
    assert stored_export(tmp_path) is None
    write(tmp_path, OLD, "old")
    assert readable(tmp_path) == OLD


def test_a_folder_of_the_first_release_is_ours_and_its_caches_are_not_trusted(tmp_path):
    (tmp_path / "train.bin").write_text("old")
    marks = {"train.bin": ["3:ec231130f9ee458f1d131e4d7a281b0e"]}
    (tmp_path / MANIFEST).write_text(json.dumps({"corpora": ["a"], "files": marks}))
    assert read_manifest(tmp_path).corpora == ["a"]
    put(tmp_path, "train/cache/GPTDataset_indices/made from an earlier export")
    write(tmp_path, {"train.bin": "old"})
    assert contents(tmp_path) == {"train.bin": "old"}
