"""The two short cuts through reading: a long document in pieces, and a small file taken whole."""

import gzip
from unittest.mock import patch

import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from source_files import BOM, A, B, C, in_corpus, read_with_lines, refusal
from support import MARK, jsonl, prose, tar

from tok_assets.errors import UserError
from tok_assets.sources import reading, streams
from tok_assets.sources.formats import text

LONG = "\n".join([*prose(40), B, C])


@pytest.fixture(autouse=True)
def small_sizes(shrink, monkeypatch):
    shrink()
    monkeypatch.setattr(reading, "SMALL_BYTES", 0)
    monkeypatch.setattr("tok_assets.sources.archives.SMALL_BYTES", 0)


def test_pieces_make_the_document_that_any_format_gives(project):
    texts = [A, LONG, B, LONG + A, C]
    marked = f"{MARK}\n".join(texts)
    project.write({"a.txt": marked, "b.tar.gz": gzip.compress(tar({"x.txt": marked})), "c.jsonl": jsonl(*texts)})
    run = project.build()
    for name in "abc":
        assert project.documents(name) == texts
        assert project.read(f"tokens/{name}.h5")["hashes"].tolist() == [
            xxhash.xxh3_64_intdigest(each.encode()) for each in texts
        ]
    assert run.stored("corpus", "a").document(3)[1:] == ("a.txt", 4 + LONG.count("\n"))


def test_a_long_repeat_is_dropped_and_a_long_blank_is_counted(project):
    files = {"1.md": LONG, "2.jsonl": jsonl(A, LONG, " " * 3000, B), "3.md": "\u3000 \n" * 2000, "4.md": C}
    run = project.configure(dedup=True).write(in_corpus(files)).build()
    assert project.documents("c") == [LONG, A, B, C]
    assert (run.stored("curated", "c").record.counts["dedup"], run.stored("corpus", "c").tally["empty"]) == (1, 2)


def test_nothing_is_kept_of_a_long_document_that_goes_wrong_late(project):
    broken = LONG.encode() + b"\n\xff" + LONG.encode()
    marked = MARK.encode().join([A.encode(), broken, B.encode()])
    project.write(in_corpus({"1.txt": marked, "2.md.gz": gzip.compress(LONG.encode())[:-200], "3.md": C}))
    bad_line = LONG.count("\n") + 2
    assert f"1.txt:{bad_line}: bytes that are not utf-8" in refusal(project)
    project.configure(on_error="skip").build()
    assert project.documents("c") == [A, B, C]
    assert [(each["file"], each["line"]) for each in project.report("c")] == [("1.txt", bad_line), ("2.md.gz", 0)]


def test_the_size_limit_holds_for_pieces(project, monkeypatch):
    monkeypatch.setattr(text, "MAX_DOCUMENT_BYTES", 4000)
    assert "a.txt:2: " in (message := refusal(project.write({"a.txt": f"{A}{MARK}\n{LONG}"}))) and "2 GiB" in message


BITS = [b"a", b" ", b"\n", b"\r", b"\0", b"\xff", BOM, MARK.encode(), C.encode(), b'{"text": "a"}', b"=="]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"


@settings(max_examples=300)
@given(
    st.sampled_from(["a.txt", "a.md", "a", "a.JSONL", "a.csv", "a.gz", "a.zip"]),
    st.lists(st.sampled_from([*BITS, POINTER]), max_size=4).map(b"".join),
    st.sampled_from([{}, {}, {"split": "line"}, {"encoding": "cp1252"}, {"marker": "=="}, {"format": "jsonl"}]),
)
def test_a_small_file_gives_what_the_long_way_gives(name, content, keys):
    def outcome():
        try:
            return read_with_lines(name, content, **keys)
        except UserError as error:
            return str(error)

    with patch.object(reading, "SMALL_BYTES", 1 << 18):
        short = outcome()
    assert short == outcome()


@pytest.mark.parametrize("n_blank_lines", [0, 3])
def test_long_records_have_their_lines(monkeypatch, n_blank_lines):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1 << 16)
    texts = [f"{number} {'long ' * 2000}" for number in range(40)]
    content = b"".join(jsonl(text) + b"\n" * n_blank_lines for text in texts)
    lines = range(1, 1 + 40 * (n_blank_lines + 1), n_blank_lines + 1)
    assert read_with_lines("a.jsonl", content) == list(zip(texts, lines, strict=True))
