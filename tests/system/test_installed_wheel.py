"""The built wheel, installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig

import pytest
from support import REPOSITORY, TRAINED, Project, jsonl, prose

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def install(wheel, folder, packages, python=sys.executable):
    """A new environment with the wheel alone, which also sees the folder `packages` but not its editable installs."""
    run(python, "-m", "venv", "--without-pip", folder)
    next(folder.glob("lib/*/site-packages")).joinpath("dependencies.pth").write_text(f"{packages}\n")
    run(*PIP, "--python", folder / "bin" / "python", "install", "--no-deps", "--ignore-installed", wheel)
    return folder / "bin"


@pytest.mark.slow
def test_the_commands_work_in_a_users_own_folder(wheel, tmp_path):
    programs = install(wheel, tmp_path / "environment", sysconfig.get_path("purelib"))
    project = Project(tmp_path / "work")
    (project.root / "tok-assets.toml").unlink()
    (tmp_path / "notes.jsonl").write_bytes(jsonl(*prose(20)))
    # With no settings the tokenizer is GPT-2. A folder of that name stands in for the hub, which tests do not reach.
    (project.root / "openai-community" / "gpt2").mkdir(parents=True)
    (project.root / "bytes.json").rename(project.root / "openai-community" / "gpt2" / "tokenizer.json")
    here = {"cwd": project.root, "env": os.environ | {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}}

    where = run(programs / "python", "-c", "import tok_assets; print(tok_assets.__file__)", **here)
    assert where.startswith(str(tmp_path / "environment"))
    run(programs / "tok-assets", "build", "--source", tmp_path / "notes.jsonl", **here)
    assert project.documents("notes") == prose(20)

    assert "Wrote tok-assets.toml.\nWrote workspace.yaml." in run(programs / "tok-assets", "init", **here)
    project.write({"own.txt": "my text"})
    materialize = ["asset", "materialize", "-m", "tok_assets.definitions", "--select", "*", "--partition", "own"]
    run(programs / "python", "-m", "dagster", *materialize, **here)
    assert project.documents("own") == ["my text"]


@pytest.mark.slow
def test_the_reader_works_beside_transformers(wheel, project, tmp_path):
    peer = os.environ.get("TOK_ASSETS_PEER_PYTHON") or pytest.skip("needs transformers; `make peers` provides it")
    packages = run(peer, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    programs = install(wheel, tmp_path / "environment", packages, peer)
    project.configure(TRAINED).write({"a.jsonl": jsonl(*prose(20))}).build()
    script = """
import sys
sys.modules["torch"] = None  # It is not needed here, and takes seconds to import.
import tok_assets
from transformers import PreTrainedTokenizerFast
ids = tok_assets.open("data/build/tokens/a.h5")[3]
print(PreTrainedTokenizerFast(tokenizer_file="data/build/tokenizer.json").decode(ids.tolist()))
"""
    assert run(programs / "python", "-c", script, cwd=project.root) == f"{prose(20)[3]}\n"
