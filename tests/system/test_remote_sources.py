"""Sources on a real S3 server, a real web server and a stand-in for the Hugging Face Hub, all on loopback."""

import base64
import functools
import gzip
import http.server
import io
import json
import os
import re
import socket
import socketserver
import sys
import threading
import traceback
import uuid
import zlib
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import fsspec
import pytest
from servers import KEYS
from support import BYTES, jsonl, prose

from tok_assets import UserError
from tok_assets.graph.status import status_of
from tok_assets.sources import division, remote

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PAGE = 1000  # Keys in one S3 listing.


@pytest.fixture
def bucket(s3_port, project, monkeypatch):
    """An empty bucket that the project's corpus `web` reads. Call it with objects to store."""
    name = uuid.uuid4().hex
    client = fsspec.filesystem("s3", endpoint_url=f"http://127.0.0.1:{s3_port}", **KEYS)
    client.mkdir(name)
    project.configure(f'{BYTES}[corpus.web]\nsource = "s3://{name}/text/*.jsonl.zst"\n')
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": client.endpoint_url, **KEYS})
    return lambda objects: client.pipe({f"{name}/text/{key}": content for key, content in objects.items()})


def packed(*texts):
    return zstd.compress(jsonl(*texts))


def reason(project):
    with project.open_run() as run:
        return status_of(run).corpora["web"]["corpus"]


@pytest.mark.slow
def test_a_paged_listing_is_read_and_watched(project, bucket):
    bucket({f"m{number:04}.skipped": b"" for number in range(PAGE)})
    bucket({"a.jsonl.zst": packed("first", "second"), "z.jsonl.zst": packed("last"), "deep/b.jsonl.zst": packed("no")})
    project.build()
    assert project.documents("web") == ["first", "second", "last"]
    assert reason(project) is None

    assert len(packed("LAST")) == len(packed("last"))
    bucket({"z.jsonl.zst": packed("LAST"), "b.jsonl.zst": packed("new")})
    assert reason(project) == "new: b.jsonl.zst; changed: z.jsonl.zst"
    assert not project.refresh().failures
    assert project.documents("web") == ["first", "second", "new", "LAST"]


def test_a_public_bucket_needs_no_credentials_and_is_listed_once(project, s3_port, monkeypatch):
    client = fsspec.filesystem("s3", endpoint_url=f"http://127.0.0.1:{s3_port}", **KEYS)
    for name in ("public", "private"):
        client.mkdir(name)
        client.pipe({f"{name}/text/{number}.jsonl.zst": packed(f"text {number}") for number in range(3)})
    for key in [key for key in os.environ if key.startswith("AWS_") and key != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("HOME", str(project.root))
    requests = []

    class Counter(Cutter):
        @staticmethod
        def forward(source, target, n_bytes):
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    requests.extend(re.findall(rb"^(?:GET|HEAD) \S+", data))
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

    with serving(functools.partial(Counter, s3_port)) as port:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{port}"})
        project.configure(f'{BYTES}[corpus.web]\nsource = "s3://public/text/*.zst"\n').build()
        assert project.documents("web") == ["text 0", "text 1", "text 2"]
        assert sum(b"list-type" in request for request in requests) == 1 and len(requests) <= 1 + 3 * 3
        with pytest.raises(UserError, match="the credentials"):
            project.configure(f'{BYTES}[corpus.web]\nsource = "s3://private/text/*.zst"\n').build()


@pytest.fixture
def hub(project, monkeypatch):
    """Serves the dataset `me/texts`. `commits` holds its files by commit, and the last commit is `main`."""
    from huggingface_hub import constants

    class Hub(http.server.BaseHTTPRequestHandler):
        commits, calls, sent = [], [], []

        @staticmethod
        def build(path):
            Hub.calls.clear()
            project.configure(f'{BYTES}[corpus.web]\nsource = "hf://datasets/me/{path}"\n').build()
            return project.documents("web")

        def do_GET(self):
            if file := re.fullmatch(r"/datasets/me/texts/resolve/(\d+)/(.+)", self.path):
                first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
                self.sent.append(last + 1 - first)
                return self.answer(206, self.commits[int(file[1])][unquote(file[2])][first : last + 1])
            self.calls.append(self.path)
            if info := re.fullmatch(r"/api/datasets/me/texts(?:/revision/(\d+))?\?.*", self.path):
                return self.answer(200, {"id": "me/texts", "sha": info[1] or f"{len(self.commits) - 1:040}"})
            tree = re.fullmatch(r"/api/datasets/me/texts/tree/(\d+)/?(.*)\?(.*)", self.path)
            if not tree:
                return self.answer(404, b"", "RepoNotFound")
            folder, is_deep = unquote(tree[2]) + "/" * bool(tree[2]), "recursive=true" in tree[3].lower()
            paths = [path for path in self.commits[int(tree[1])] if path.startswith(folder)]
            shown = [path for path in paths if is_deep or "/" not in path.removeprefix(folder)]
            return self.describe(tree[1], shown) if paths else self.answer(404, b"", "EntryNotFound")

        def do_POST(self):
            self.calls.append(self.path)
            asked, commit = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode()), self.path[-40:]
            self.describe(commit, [path for path in self.commits[int(commit)] if f"paths={path}&" in asked])

        def describe(self, commit, paths):
            files = {path: self.commits[int(commit)][path] for path in paths}
            entries = [{"path": path, "size": len(data), "oid": f"{zlib.crc32(data)}"} for path, data in files.items()]
            self.answer(200, [entry | {"type": "file"} for entry in entries])

        def answer(self, status, body, error=""):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("X-Error-Code", error)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with serving(Hub) as port:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "test")
        yield Hub


@pytest.mark.slow
def test_a_hub_dataset_costs_two_calls_and_each_byte_about_once(project, hub, monkeypatch):
    monkeypatch.setattr(division, "SLICE_BYTES", 2 << 20)
    texts = prose(600, n_words=1900)
    card = b"---\nconfigs:\n- config_name: default\n  data_files: data/*\n---\n"
    files = {"README.md": card, "data/a b.jsonl": jsonl(*texts), "data/test.jsonl": jsonl("held"), "copy/a.jsonl": b"?"}
    hub.commits.append(files)
    assert len(files["data/a b.jsonl"]) > 2.5 * division.SLICE_BYTES
    assert hub.build("texts") == texts and project.documents("web.test") == ["held"]
    assert len(hub.calls) == 2 and sum(hub.sent) < 1.2 * sum(map(len, files.values()))

    hub.sent.clear()
    hub.commits.append(files | {"data/test.jsonl": jsonl("HELD")})
    assert hub.build("texts") == texts and project.documents("web.test") == ["HELD"]
    assert len(hub.calls) == 2 and sum(hub.sent) < 200


@pytest.mark.slow
def test_a_command_lists_a_hub_dataset_once(project, hub):
    from huggingface_hub import constants

    hub.commits.append({"a.txt": b"one"})
    project.configure(f'{BYTES}[corpus.web]\nsource = "hf://datasets/me/texts"\n')
    for command in ("build", "refresh"):
        hub.calls.clear()
        where = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_OFFLINE": "0"}  # The hub reads these on import.
        project.command(command, env=os.environ | where, is_fresh=True)
        assert len(hub.calls) == 2 and project.documents("web") == ["one"], hub.calls


def test_a_hub_source_may_be_a_folder_a_glob_a_file_or_a_revision(hub):
    hub.commits += [{"x/a.txt": b"old"}, {"a.txt": b"top", "x/a.txt": b"one", "x/y/b.txt": b"two", "x/z.txt": b""}]
    assert hub.build("texts/x") == hub.build("texts/x/**/*.txt") == ["one", "two"]
    assert hub.build("texts/*/a.txt") == hub.build("texts/x/a.txt") == ["one"] and len(hub.calls) == 3
    assert hub.build("texts/*.txt") == hub.build("texts/a.txt") == ["top"]
    assert hub.build(f"texts@{0:040}/x") == ["old"]
    for path, words in [("texts/gone", "no documents"), ("gone", "could not be read")]:
        with pytest.raises(UserError, match=words):
            hub.build(path)


def test_a_file_that_is_replaced_while_it_is_read_is_never_kept(project, site):
    project.write({".site/a.txt": "one"})
    answer = site.do_GET
    site.do_GET = lambda request: (os.utime(project.corpora / ".site/a.txt", (1e9, 1e9)), answer(request))
    with pytest.raises(UserError, match="changed while it was being read"):
        site.build("a.txt")


@pytest.mark.slow
def test_a_dropped_connection_is_an_error_even_when_skipping(project, bucket, s3_port):
    texts = prose(3000)
    bucket({"a.jsonl.zst": packed(*texts)})
    with (project.root / "tok-assets.toml").open("a") as settings:
        settings.write('on_error = "skip"\n')

    def build(port, code):
        keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_MAX_ATTEMPTS": "1"}
        return project.command(
            "build", code=code, env=os.environ | keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        )

    with serving(functools.partial(Cutter, s3_port)) as port:
        message = build(port, code=1).stderr.splitlines()[-1]
    assert "/text/a.jsonl.zst could not be read" in message
    assert not (project.out / "tokens" / "web.h5").exists()
    build(s3_port, code=0)
    assert project.documents("web") == texts


@pytest.fixture
def site(project):
    """A web server for the project's folder `.site`. `build(path)` gives the documents of that source."""
    pytest.importorskip("aiohttp")

    class Site(http.server.SimpleHTTPRequestHandler):
        @staticmethod
        def build(path, login=""):
            project.configure(f'{BYTES}[corpus.web]\nsource = "http://{login}127.0.0.1:{port}/{path}"\n').build()
            return project.documents("web")

        def log_message(self, *_):
            pass

    with serving(functools.partial(Site, directory=project.corpora / ".site")) as port:
        Site.port = port
        yield Site


@pytest.mark.parametrize("fail", [lambda request: None, lambda request: request.send_error(404)])
def test_a_folder_that_cannot_be_listed_is_an_error(project, site, fail):
    project.write({".site/a.txt": "one", ".site/inner/b.txt": "two"})
    assert site.build("**/*.txt") == ["one", "two"]
    answer = site.do_GET
    site.do_GET = lambda request: (fail if request.path.rstrip("/") == "/inner" else answer)(request)
    with pytest.raises(UserError, match="could not be read"):
        site.build("**/*.txt")
    assert site.build("*.txt") == ["one"]


@pytest.mark.parametrize("folder", ["x", "x/"])
def test_an_index_page_is_no_document(project, site, folder):
    project.write({".site/x/a.txt": "one"})
    with pytest.raises(UserError, match="Add a pattern"):
        site.build(folder)


def test_names_on_a_web_server_are_matched_and_ordered_as_written(project, site):
    project.write({f".site/{name}.txt": name for name in ("a b", "c#", "é1", "5%20", "a+b")})
    assert site.build("*.txt") == ["5%20", "a b", "a+b", "c#", "é1"]
    assert site.build("é*.txt") == site.build("é1.txt") == site.build("%C3%A91.txt") == ["é1"]


def test_a_server_that_compresses_instead_of_giving_a_range(project, site, monkeypatch):
    monkeypatch.setattr(remote, "_WHOLE_BYTES", 1 << 17)
    texts = prose(3000)
    whole = jsonl(*texts)

    def send_head(request):
        is_packed = "gzip" in request.headers["Accept-Encoding"]
        span = None if is_packed else re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        body = gzip.compress(whole) if is_packed else whole[int(span[1]) : int(span[2]) + 1] if span else whole
        request.send_response(206 if span else 200)
        request.send_header("Content-Encoding", "gzip" if is_packed else "identity")
        request.send_header("Content-Length", len(body))
        request.send_header("ETag", "1")
        request.end_headers()
        return io.BytesIO(body)

    site.send_head = send_head
    assert site.build("a.jsonl") == texts


@pytest.mark.parametrize("headers", [(), ("Content-Length",)])
def test_a_file_whose_changes_cannot_be_seen_is_refused(project, site, headers):
    project.write({".site/a.txt": "one"})
    send = site.send_header
    site.send_header = lambda request, key, value: key in headers and send(request, key, value)
    with pytest.raises(UserError, match="no ETag or date"):
        site.build("a.txt")


def test_another_url_is_another_file_whatever_its_size_and_date(project, site):
    project.write({".site/v1/a.txt": "one", ".site/v2/a.txt": "two"})
    for version in ("v1", "v2"):
        os.utime(project.corpora / ".site" / version / "a.txt", (1e9, 1e9))
    assert (site.build("v1/a.txt"), site.build("v2/a.txt")) == (["one"], ["two"])


@pytest.fixture
def locked(project, site):
    """The site answers only to the password `hunter2/x`, or to `token=hunter2` in the query."""
    project.write({".site/a.txt": "one", ".site/bad.jsonl": "{", ".site/x/b.txt": "two"})
    send_head, login = site.send_head, f"Basic {base64.b64encode(b'me:hunter2/x').decode()}"

    def guarded(request):
        if request.path.startswith("/moved"):
            request.send_response(302)
            request.send_header("Location", "/moved?signature=hunter2")
            return request.end_headers()
        is_known = request.headers.get("Authorization") == login or request.path.endswith("token=hunter2")
        return send_head(request) if is_known else request.send_error(401)

    site.send_head = guarded
    return site


def test_a_password_or_a_token_opens_the_door(locked):
    assert locked.build("**/*.txt", "me:hunter2%2Fx@") == ["one", "two"]
    assert locked.build("a.txt?v=1&token=hunter2") == ["one"]


@pytest.mark.parametrize(
    ("login", "path"),
    [
        *(("me:hunter2%2Fx@", path) for path in ("gone.txt", "bad.jsonl", "x", "*.md", "moved/*.txt")),
        *(
            (login, "*.txt")
            for login in ("me:hunter2@", "hunter2@", "me:hunter2/x@", "me:a hunter2*@", "me:a@hunter2@")
        ),
        *(("", path) for path in ("a.txt?key=hunter2", "bad.jsonl?token=hunter2", "*.txt?token=hunter2")),
        ("", "gone.txt?hunter2hunter2hunter2"),
    ],
)
def test_no_message_holds_a_secret(locked, login, path):
    with pytest.raises(UserError, match=r"127\.0\.0\.1") as caught:
        locked.build(path, login)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.slow
def test_nothing_that_a_command_prints_or_stores_holds_a_secret(project, locked):
    host = f"http://me:hunter2%2Fx@127.0.0.1:{locked.port}"
    project.configure(f'{BYTES}[corpus.web]\nsource = "http://127.0.0.1:{locked.port}/a.txt?token=hunter2"\n')
    said = project.command("build", "--source", f"{host}/*.txt").said
    said += project.command("inspect", f"{host}/a.txt").said
    said += project.command("build", "--source", f"{host}/*.txt", "--source", f"{host}/bad.jsonl", code=1).said
    assert project.documents("web") == ["one"] and "bad.jsonl:1" in said and "hunter2" not in said
    stored = [path for path in project.root.rglob("*") if path.is_file() and path.name != "tok-assets.toml"]
    assert any(path.suffix == ".db" for path in stored)
    assert [path for path in stored if b"hunter2" in bytes(path) + path.read_bytes()] == []


def test_a_link_behind_a_url_does_not_vanish(project):
    project.write({".site/a.txt": "one"})
    (project.corpora / ".site" / "b.txt").symlink_to("a.txt")
    source = f'{BYTES}[corpus.web]\nsource = "file://{project.corpora}/.site"\n'
    with pytest.raises(UserError, match=r"b\.txt: not a regular file"):
        project.configure(source).build()
    project.configure(source, exclude=["b.txt"]).build()
    assert project.documents("web") == ["one"]


class Cutter(socketserver.BaseRequestHandler):
    """A proxy that hangs up in the middle of any long answer."""

    def __init__(self, port, *arguments):
        self.port = port
        super().__init__(*arguments)

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(OSError):
            threading.Thread(target=self.forward, args=(self.request, server, sys.maxsize), daemon=True).start()
            self.forward(server, self.request, 16_000)
            self.request.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def forward(source, target, n_bytes):
        with suppress(OSError):
            while n_bytes > 0 and (data := source.recv(1024)):
                target.sendall(data)
                n_bytes -= len(data)


@contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
