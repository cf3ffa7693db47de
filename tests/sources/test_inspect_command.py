"""`tok-assets inspect` says what a build would do, from a small part of the source."""

import gzip
import json
import re

import pytest
from source_files import A, B, arrow, parquet
from support import jsonl, prose, tar, zipped

from tok_assets.sources import preview

TEXTS = prose(12_000)


def test_it_shows_files_parts_documents_and_the_separator(project):
    project.write(
        {"c/train.jsonl": jsonl(f"\x1b[2J[red]{A}"), "c/test.csv": f"text\n{B}", "c/README.md": "", "c/.x": ""}
    )
    said = project.command("inspect").said
    for words in [
        "Separator: <|endoftext|> (id 256)",
        "1 (hidden): .x",
        "1 (side file): README.md",
        "1 jsonl",
        "1 csv",
    ]:
        assert words in said
    assert "c.test, held out as test data" in said and f"test.csv:2  '{B}'" in said
    assert rf"train.jsonl:1  '\x1b[2J[red]{A}'" in said
    assert re.search(r"estimate .* 26 tokens, .* of disk space", said)
    assert not list(project.out.glob("*/*"))


def test_it_fails_where_a_build_would(project):
    (project.root / "other.jsonl").write_bytes(jsonl(A, field="body"))
    assert "other.jsonl:1: no single field 'text'" in project.command("inspect", "other.jsonl", code=1).said


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.txt", lambda: " ".join(TEXTS)),
        ("a.jsonl", lambda: jsonl(*TEXTS) + b"broken"),
        ("a.jsonl.gz", lambda: gzip.compress(jsonl(*TEXTS) + b"broken", 1)),
        ("a.parquet", lambda: parquet(1000, text=TEXTS)),
        ("a.tar", lambda: tar({f"{n}.txt": " ".join(TEXTS[n::100]) for n in range(100)})),
        ("a.zip", lambda: zipped({f"{n}.txt": " ".join(TEXTS[n::100]) for n in range(100)})),
    ],
)
def test_the_estimate_comes_from_the_start_of_a_file(project, shrink, monkeypatch, name, make):
    shrink(1 << 16)
    monkeypatch.setattr(preview, "LEAST_TEXT_BYTES", 1 << 20)
    monkeypatch.setattr(preview, "SECONDS", 0)
    with project.write({name: make()}).open_run() as run:
        seen = preview.preview(run.sources["a"])
    assert seen.first[0].text.startswith(TEXTS[0]) and not seen.problems
    assert seen.n_bytes == pytest.approx(sum(map(len, TEXTS)), rel=0.25)


def estimated_share(project, name, content, texts):
    with project.write({name: content}).open_run() as run:
        return preview.preview(run.sources["a"]).n_bytes / len("".join(texts).encode())


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.json"])
def test_what_a_reader_takes_ahead_does_not_lower_the_estimate(project, monkeypatch, name):
    monkeypatch.setattr(preview, "LEAST_TEXT_BYTES", 2 << 20)
    monkeypatch.setattr(preview, "SECONDS", 0)
    texts = [f"{copy} {text}" for copy in range(2) for text in TEXTS]
    makers = {"a.parquet": lambda: parquet(12_000, text=texts), "a.arrow": lambda: arrow(text=texts)}
    content = makers.get(name, lambda: json.dumps(texts, ensure_ascii=False))()
    assert estimated_share(project, name, content, texts) == pytest.approx(1, rel=0.15)  # Buffers remain.


def test_with_time_to_spare_a_start_that_compresses_badly_does_not_mislead(project, monkeypatch):
    monkeypatch.setattr(preview, "LEAST_TEXT_BYTES", 1 << 20)
    monkeypatch.setattr(preview, "SECONDS", 600)
    texts = TEXTS + TEXTS[:1] * 12_000
    assert estimated_share(project, "a.jsonl.gz", gzip.compress(jsonl(*texts), 1), texts) == pytest.approx(1)
