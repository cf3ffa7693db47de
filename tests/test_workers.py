"""The pool and its workers."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest
import tokenizers
from support import BYTES, MARK, jsonl, prose

from tok_assets.runtime import pool
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.tokenizer import describe, reference
from tok_assets.tokenizer.spec import new_spec, special_token

CLOSES_UNDER_LOAD = """
import threading, time
from contextlib import suppress
from tok_assets.runtime.settings import ComputeSettings
from tok_assets.runtime.pool import Pool

def keep_busy():
    with suppress(Exception):
        list(pool.map(time.sleep, [0.2] * 20))

def one_item():
    yield 0
    raise KeyError

pool = Pool(ComputeSettings(2))
pool.expect(1 << 30)
for _ in range(2):
    threading.Thread(target=keep_busy).start()
time.sleep(0.1)
with suppress(KeyError):
    list(pool.map(time.sleep, one_item()))
pool.close()
"""


def test_closing_after_a_failure_is_quiet():
    done = subprocess.run([sys.executable, "-c", CLOSES_UNDER_LOAD], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


def test_closing_wakes_a_map_that_waits_for_its_threads_after_a_failure():
    workers, has_failed = Pool(ComputeSettings(2)), threading.Event()
    workers.expect(1 << 30)

    def work(number):
        time.sleep(0.3 if number else 0.05)
        if not number:
            has_failed.set()
            raise KeyError

    def fail():
        with pytest.raises(KeyError):
            list(workers.map(work, range(7), in_threads=True))

    (caller := threading.Thread(target=fail, daemon=True)).start()
    has_failed.wait()
    time.sleep(0.05)
    workers.close()
    caller.join(20)
    assert not caller.is_alive()


def test_a_corpus_that_cannot_be_saved_holds_back_no_other(project):
    project.write({f"{name}/1.txt": "one" for name in "abc"}).build()
    (project.out / "corpus/a.report.jsonl").mkdir()
    assert [*project.write({f"{name}/2.txt": "two" for name in "abc"}).refresh().failures] == ["a"]
    assert [len(project.documents(name)) for name in "abc"] == [1, 2, 2]


TWO_WORKERS = "[compute]\nworkers = 2\n"


def test_a_listing_names_what_it_leaves_out_and_what_changed(project):
    texts = {f"a/{number % 3}/{number}.txt": f"text {number}" for number in range(12)}
    project.configure(BYTES + TWO_WORKERS, on_error="skip").write(texts)
    for folder in "012":
        project.write({f"a/{folder}/.hidden": "no", f"a/{folder}/.git/x.txt": "no", f"a/{folder}/1.txt~": "no"})
        (project.corpora / f"a/{folder}/dead").symlink_to("nowhere")
        os.mkfifo(project.corpora / f"a/{folder}/pipe")
    project.command("build")
    assert project.documents("a") == [text for _, text in sorted(texts.items())]
    causes = ["hidden", "hidden", "editor backup", "a link to nothing", "not a regular file"]
    assert [problem["cause"] for problem in project.report("a")] == causes * 3
    assert project.command("status").said.split()[-2:] == ["a", "current"]
    project.write({"a/1/4.txt": "edited"})
    assert "changed: 1/4.txt" in project.command("status").said
    os.truncate(next(project.out.glob("corpus/a/*.segment")), 5)
    assert "its files changed" in project.command("status").said


def test_workers_find_the_tokenizer_of_small_corpora(project, monkeypatch):
    monkeypatch.setattr(pool, "INLINE_BYTES", 0)
    corpora = {f"c{number}": prose(3, seed=number) for number in range(12)}
    project.configure(BYTES + TWO_WORKERS).write({f"{name}.jsonl": jsonl(*corpora[name]) for name in corpora}).build()
    assert {name: project.documents(name) for name in corpora} == corpora
    stored = (project.out / "tokenizer.json").read_bytes()
    assert all(project.read(f"tokens/{name}.h5")["tokenizer"].tobytes() == stored for name in corpora)


def test_threads_share_one_large_unigram_model(project, shrink, monkeypatch):
    shrink(1024)
    texts = prose(300)
    pieces = [[MARK, 0.0], *([piece, -1.0] for piece in sorted({*"".join(texts), "the", "ing"}))]
    spec = new_spec({"type": "Unigram", "unk_id": 0, "vocab": pieces}) | {"added_tokens": [special_token(MARK, 0)]}
    (project.root / "unigram.json").write_text(json.dumps(spec))
    settings = '[tokenizer]\nload = "unigram.json"\n'
    project.configure(settings).write({"a.jsonl": jsonl(*texts), "b.txt": "the end"})
    monkeypatch.setattr(describe, "LARGE_JSON_BYTES", 0)
    monkeypatch.setattr(pool, "INLINE_BYTES", 0)
    encode, calls = reference.Reference.encode, []

    def noted(self, some):
        if threading.current_thread().name.startswith("tok-assets-worker"):
            calls.append((self, len(some)))
        return encode(self, some)

    monkeypatch.setattr(reference.Reference, "encode", noted)
    n_threads = tokenizers.get_max_threads()
    project.configure(settings + TWO_WORKERS).build()
    assert len({model for model, _ in calls}) == 1 and sum(n_texts for _, n_texts in calls) == 301
    assert tokenizers.get_max_threads() == n_threads
    plain = tokenizers.Tokenizer.from_str(json.dumps(spec)).compile()
    assert project.ids("a") == [plain.encode(text).ids for text in texts]
