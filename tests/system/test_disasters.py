"""Whole or absent: kills, a full disk, two builds at once, a moving source and Ctrl-C, with real worker processes."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest
from inspection import instance_of, leftovers, metadata
from large_builds import assert_finished, assert_whole, building, wait_for_file
from processes import members_of, wait_for
from support import BIN

from tok_assets.runtime.pool import INLINE_BYTES


@pytest.mark.slow
def test_kills_leave_whole_files_and_no_workers_and_the_next_run_resumes(grown):
    generator = random.Random(4)
    # Of the drafts in the scratch folder, only the adaptive file is large.
    moments = [("corpus/a/*.partial", 0), ("work/tokens-*/*.h5", 0), ("work/scratch.*/*.h5", INLINE_BYTES)]
    for pattern, n_bytes in moments:
        known = set(leftovers(grown))

        def has_come(pattern=pattern, n_bytes=n_bytes, known=known):
            with suppress(FileNotFoundError):
                return any(path.stat().st_size >= n_bytes for path in set(grown.out.glob(pattern)) - known)

        with building(grown) as process:
            wait_for(lambda: has_come() or process.poll() is not None, pattern, 0.002)
            time.sleep(generator.uniform(0, 0.01))
            process.kill()
            assert process.wait() == -signal.SIGKILL, f"the build ended before {pattern}"
            wait_for(lambda: not members_of(process), "the workers to end")
        assert_whole(grown)
        assert [path for path in known if path.exists() and path.suffix != ".h5" and path.name[0] != "."] == []
        assert len(list(grown.out.glob("work/tokens-*/*.h5"))) <= 2
    grown.command("build")
    assert_finished(grown)
    with instance_of(grown) as instance:
        assert all(run.is_finished for run in instance.get_runs())


@pytest.mark.slow
def test_ctrl_c_says_so_and_finished_parts_are_kept(grown):
    with building(grown) as process:
        wait_for(lambda: "Encoding: " in process.said(), "the first finished parts", pause=0.002)
        assert len(members_of(process)) > 2
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130, process.said()
        wait_for(lambda: not members_of(process), "the workers to end")
    assert process.said().endswith("Interrupted. Earlier outputs are whole, and the next run resumes.\n")
    assert "Traceback" not in process.said()
    assert_whole(grown)
    grown.command("build")
    assert_finished(grown)
    with instance_of(grown) as instance:
        assert metadata(instance, "tokens", "a")["share reused"] > 0.1


def test_a_full_disk_is_named_and_costs_no_output(grown):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * INLINE_BYTES, 3 * INLINE_BYTES))

    done = grown.command("build", code=1, is_fresh=True, preexec_fn=limit_file_size)
    assert "is full. Earlier outputs are whole." in done.stderr.splitlines()[-1]
    assert grown.outputs() == grown.earlier
    grown.build()
    assert_finished(grown)


@pytest.mark.slow
def test_a_disk_too_small_for_dagster_itself_is_named(project):
    """On a file system of its own, which a private mount namespace provides without privileges."""
    project.write({"a.txt": "text"}).out.mkdir()
    script = 'mount -t tmpfs -o size=300k tmpfs data/build && exec "$0" build'
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        done = project.command(
            "build", code=1, is_fresh=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048,) * 2)
        )
    else:
        command = ["unshare", "-rm", "sh", "-c", script, BIN / "tok-assets"]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    assert "is full." in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_writer_that_waited_lists_the_sources_afterwards(project):
    with project.write({"a.txt": "one"}).open_run() as first:
        first.hold()
        with building(project) as second:
            wait_for(lambda: "Another run is writing" in second.said(), "the build to wait")
            project.write({"a.txt": "edited", "b.txt": "new"})
            first.__exit__()
            assert second.wait() == 0, second.said()
    assert project.documents("a") + project.documents("b") == ["edited", "new"]


@pytest.mark.slow
def test_the_second_of_two_builds_waits(grown):
    with building(grown) as first:
        wait_for_file(grown, first, "corpus/a/*.partial")
        os.killpg(first.pid, signal.SIGSTOP)
        with building(grown, "second.log") as second:
            wait_for(lambda: "Another run is writing" in second.said(), "the second build to wait")
            os.killpg(first.pid, signal.SIGCONT)
            assert (first.wait(), second.wait()) == (0, 0), first.said() + second.said()
    assert "Encoding" not in second.said()
    assert_finished(grown)


@pytest.mark.slow
def test_a_source_that_changes_while_it_is_read_stops_the_build(grown):
    source = grown.corpora / "a" / "large.jsonl"
    size = source.stat().st_size
    with building(grown) as process:
        wait_for_file(grown, process, "corpus/a/*.partial")
        with source.open("ab") as file:
            file.write(b'{"text": "half a rec')
        assert process.wait() == 1
    assert "large.jsonl changed while it was being read" in process.said().splitlines()[-1]
    assert "Traceback" not in process.said()
    assert grown.outputs() == grown.earlier
    os.truncate(source, size)
    grown.build()
    assert_finished(grown)
