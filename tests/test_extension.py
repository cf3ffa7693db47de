"""A new source format, rule, stage or export needs its own code and one row in a table, and no other change."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import BYTES, jsonl

from tok_assets.curate import exact, rules, selection
from tok_assets.curate.rule import Rule, SharedRule
from tok_assets.defs import assets
from tok_assets.exports import formats as export_formats
from tok_assets.graph import table
from tok_assets.graph.stages.array_stage import ArrayStage
from tok_assets.graph.status import status_of
from tok_assets.hdf5.file import write_file
from tok_assets.runtime.files import new_path
from tok_assets.sources import formats as source_formats

LONG = "long enough to count as a copy " * 10


def stale(project):
    with project.open_run() as run:
        return status_of(run).stale


def test_a_source_format(project, monkeypatch):
    def read(stream, reading):
        texts = stream.read().split(b";")
        yield reading.batch(texts, [1] * len(texts))

    monkeypatch.setitem(sys.modules, "tok_assets.sources.formats.semicolons", SimpleNamespace(read=read))
    monkeypatch.setitem(source_formats.FORMATS, "semicolons", source_formats.Format("semicolons:read"))
    project.configure(format="semicolons").write({"a.dat": "one;two"}).build()
    assert project.documents("a") == ["one", "two"]


@pytest.mark.parametrize(
    ("other", "table_name", "row"),
    [
        ("a.jsonl", "SHARED_RULES", SharedRule("new", lambda curate: True, exact.duplicates)),
        ("val.jsonl", "RULES", Rule("new", lambda read, curate: True, exact.held_out_copies, needs_held_out=True)),
    ],
)
def test_a_rule_that_compares_corpora(project, monkeypatch, other, table_name, row):
    monkeypatch.setattr(rules, table_name, (*getattr(rules, table_name), row))
    monkeypatch.setattr(selection, "RULES", rules.RULES)
    project.configure(f"{BYTES}[curate]\nkeep_held_out_copies = true\n")
    project.write({other: jsonl("other"), "b.jsonl": jsonl("own", LONG)}).build()
    project.write({other: jsonl("other", LONG)}).refresh()
    assert project.documents("b") == ["own"] and not stale(project)


class LengthsStage(ArrayStage):
    """The tokens of each document."""

    name = "lengths"
    inputs = ("tokens",)

    def fingerprint(self, run, name):
        return run.input("tokens", name).fingerprint

    def work(self, run, name):
        tokens = run.input("tokens", name)
        lengths = np.diff(tokens["docs"], append=tokens.places["tokens"].length)
        with new_path(run.store.scratch) as path:
            return write_file(path, {"lengths": lengths}, {"fingerprint": tokens.fingerprint}), 0.0


def test_a_stage(project, cli, monkeypatch):
    stages_of = table.stages_of
    for module in (table, assets):
        monkeypatch.setattr(module, "stages_of", lambda settings: [*stages_of(settings), LengthsStage(settings)])
    project.write({"a.jsonl": jsonl("one", "three"), "b.txt": "two"})
    cli("build")
    project.write({"a.jsonl": jsonl("one", "eleven")})
    assert "lengths" in cli("status")
    cli("refresh")
    assert project.read("lengths/a.h5")["lengths"].tolist() == [4, 7] and not stale(project)
    (project.corpora / "b.txt").unlink()
    cli("clean")
    assert [path.name for path in project.out.glob("lengths/*")] == ["a.h5"]


def test_an_export(project, cli, monkeypatch):
    def write(job):
        yield job.write_ids(f"{job.split.name}.raw", job.split.batches())

    monkeypatch.setitem(sys.modules, "tok_assets.exports.formats.raw", SimpleNamespace(write=write))
    monkeypatch.setitem(export_formats.FORMATS, "raw", export_formats.Format())
    project.configure(f'{BYTES}[export]\nformats = ["raw"]\n').write({"a.txt": "hi"}).build()
    cli("export", "raw", "--out", "elsewhere")
    assert "export_raw: verified" in cli("verify")
    for folder in (project.out / "exports/raw", project.root / "elsewhere"):
        assert np.fromfile(folder / "train.raw", "<u2").tolist() == [*b"hi", 256]
