import shutil

import pytest
from inspection import clean_outputs
from large_builds import SETTINGS
from processes import PATIENCE_SECONDS, program
from servers import s3_server
from support import Project, jsonl, prose

from tok_assets.runtime.pool import INLINE_BYTES

CHROMIUM_FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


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


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("weed")) as port:
        yield port


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium", "a browser")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1800, "height": 1000}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield page
