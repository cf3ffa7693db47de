"""A project with enough text for several workers, and builds of it to disturb."""

from contextlib import contextmanager

from inspection import leftovers
from processes import started, wait_for
from support import BIN, BYTES

SETTINGS = f"{BYTES}[compute]\nworkers = 2\n"


@contextmanager
def building(project, log="build.log"):
    with started([BIN / "tok-assets", "build"], project.root / log, cwd=project.root) as process:
        yield process


def wait_for_file(project, process, pattern):
    wait_for(lambda: any(project.out.glob(pattern)) or process.poll() is not None, pattern, pause=0.002)
    assert process.poll() is None, process.said()


def assert_whole(project):
    for name, content in project.outputs().items():
        is_known = content in (project.earlier[name], project.expected[name])
        assert is_known, f"{name} is neither the earlier file nor the new one"


def assert_finished(project):
    assert [name for name, content in project.outputs().items() if content != project.expected[name]] == []
    assert leftovers(project) == []
