"""When a source's files are read again, and by whom."""

import os
import shutil

import pytest
from source_files import A, B, refusal
from support import BYTES, jsonl

from tok_assets.corpus.build import read_corpus
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.settings import load_settings
from tok_assets.sources import opening
from tok_assets.sources.discovery import discover


def test_settings_that_select_or_judge_open_no_file(project, monkeypatch):
    project.write({"a.jsonl": jsonl(A, B, A), "b.jsonl": jsonl(B) + b"{\n"}).configure(on_error="skip").build()
    monkeypatch.delattr(opening, "_open")
    project.configure(on_error="skip", dedup=True, held_out=False, special_tokens="text").build()
    assert project.documents("a") == [A, B]
    assert "b.jsonl:2: broken JSON" in refusal(project.configure())
    project.configure(f'{BYTES}[corpus.b]\nrole = "test"\non_error = "skip"').build()
    assert (project.documents("a"), project.read("tokens/b.h5")["split"]) == ([A, B, A], "test")


@pytest.mark.parametrize("left", [{}, {"c/.hidden": A}, {"c/a.txt": " \n"}, {"c/a.jsonl": jsonl(A, field="body")}])
def test_a_source_without_documents_replaces_nothing(project, left):
    project.configure(on_error="skip").write({"c/first.txt": A}).build()
    (project.corpora / "c/first.txt").unlink()
    message = refusal(project.write(left))
    assert all(words in message for words in ("`c` has no documents", "mounted", "`tok-assets clean c`"))
    assert project.documents("c") == [A]


def change_in_place(path):
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("spoil", [None, change_in_place, os.unlink])
def test_a_cluster_reads_faithful_copies_and_leaves_the_rest_to_the_driver(project, size, spoil):
    project.write({"c/a.txt": A * size})
    copy = shutil.copytree(project.corpora / "c", project.root / "copy")
    if spoil:
        spoil(copy / "a.txt")

    # It stands for a cluster whose workers find the copy where the driver finds the source.
    pool = Pool(ComputeSettings(workers=1))
    pool.is_cluster = True
    pool.map = lambda read, tasks, **_: map(read.__self__._replace(address=str(copy)).read_task, tasks)
    source, progress, notices = discover(load_settings(project.root / "tok-assets.toml").sources)["c"], Progress(), []
    progress.on_notice.append(notices.append)
    corpus = read_corpus(source, project.out / "c", None, pool, progress)
    assert list(corpus.texts()) == [A.encode() * size]
    assert ["this machine reads them" in notice for notice in notices] == [True] * bool(spoil)
