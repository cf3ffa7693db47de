"""The manual's snippets and the example, run on a real build of the sample."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from training_files import ROOT


def snippets(language, page="training"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)


def run(folder, program, *arguments):
    command = [Path(sys.executable).with_name(program), *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "data/corpora", folder / "data/corpora")
    (folder / "tok-assets.toml").write_text("[tokenizer.train]\nvocab_size = 2000\n" + snippets("toml", "mixtures")[0])
    run(folder, "tok-assets", "build")
    return folder


@pytest.mark.slow
def test_the_python_snippets_run(project, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(project)
    names = {}
    for snippet in snippets("python"):
        exec(snippet, names)
    assert capsys.readouterr().out.startswith("28 documents")
    assert names["novel"].text(0) == names["ranked"].text(0) == Path("data/corpora/novel/01-letter-01.txt").read_text()
    assert names["resumed"].epoch == 2
    assert names["loss"].isfinite()
    doc_ids = names["doc_ids"].tolist()
    expected = [[j <= i and doc_ids[j] == doc_id for j in range(len(doc_ids))] for i, doc_id in enumerate(doc_ids)]
    assert names["may_attend"].tolist() == expected


def test_the_mixtures_snippets_run(project, monkeypatch):
    monkeypatch.chdir(project)
    names = {}
    for snippet in snippets("python", "mixtures"):
        exec(snippet, names)
    assert names["loader"].position == names["state"]["position"] == pytest.approx(200_000 / 256, abs=3)


@pytest.mark.slow
def test_the_examples_loss_falls(project, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(project)
    runpy.run_path(str(ROOT / "examples/adaptive_softmax.py"))["main"](15)
    runs = re.findall(r"loss ([\d.]+) ->.* -> ([\d.]+)", capsys.readouterr().out)
    assert [float(last) < float(first) - 0.5 for first, last in runs] == [True, True]
