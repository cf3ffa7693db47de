import shutil

import pytest
from inspection import clean_outputs
from large_builds import SETTINGS
from support import Project, jsonl, prose

from tok_assets.runtime.pool import INLINE_BYTES


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """A source that takes several tasks, and the outputs that it must give."""
    project = Project(tmp_path_factory.mktemp("large"))
    project.write({"a/large.jsonl": jsonl(*prose(9 * INLINE_BYTES // 4 // 5500, n_words=1000))})
    project.write({"a/small.txt": "earlier"})
    return project.corpora / "a" / "large.jsonl", clean_outputs(project, tmp_path_factory.mktemp("clean"), SETTINGS)


@pytest.fixture
def grown(project, large):
    """A project that was built while it was small. It has those outputs as `earlier`, and the next as `expected`."""
    project.configure(SETTINGS).write({"a/small.txt": "earlier"}).build()
    project.earlier, project.expected = project.outputs(), large[1]
    shutil.copy(large[0], project.corpora / "a")
    yield project
    shutil.rmtree(project.root / "data")
