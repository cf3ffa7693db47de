"""The pool, and batches that end in any order."""

import subprocess
import sys

from support import jsonl, prose

from tok_assets.arrays import batches
from tok_assets.pool import Pool

CLOSES_UNDER_LOAD = """
import threading, time
from contextlib import suppress
from tok_assets.config import ComputeSettings
from tok_assets.pool import Pool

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


def test_batches_that_end_before_earlier_ones_wait_in_work_files(project, shrink, monkeypatch):
    shrink()
    texts, in_order, waiting = prose(60), Pool.map, []

    def last_first(self, function, items, *more):
        if getattr(function, "func", None) is not batches.encode_batch:
            return in_order(self, function, items, *more)
        done = [function(item) for item in reversed(list(items))]
        waiting.extend(project.out.glob("work/*/*.ids"))
        return (each for each in reversed(done))

    monkeypatch.setattr(Pool, "map", last_first)
    project.write({"a.jsonl": jsonl(*texts, *texts)}).build()
    assert project.documents("a") == texts * 2
    assert len(waiting) > 10 and not any(path.exists() for path in waiting)


def test_closing_after_a_failure_is_quiet():
    done = subprocess.run([sys.executable, "-c", CLOSES_UNDER_LOAD], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_corpus_that_cannot_be_saved_holds_back_no_other(project):
    project.write({f"{name}/1.txt": "one" for name in "abc"}).build()
    (project.out / "corpus/a.report.jsonl").mkdir()
    assert [*project.write({f"{name}/2.txt": "two" for name in "abc"}).refresh().failures] == ["a"]
    assert [len(project.documents(name)) for name in "abc"] == [1, 2, 2]
