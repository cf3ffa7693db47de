"""What the commands print."""

import importlib.metadata
import json
import os
import pty
import re
import shutil
import subprocess

import pytest
from support import BIN, BYTES, MARK, REPOSITORY, jsonl

from tok_assets.settings import parse_settings
from tok_assets.tokenizer import files


def test_build_shows_progress_and_a_summary_and_nothing_else(project):
    done = project.write({"a.jsonl": jsonl("abc", "", "de"), "b/t.txt": f"x{MARK}y", "b/.hidden": "z"}).command("build")
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        f"Tokenizer: bytes.json, 257 ids. Separator: {MARK} (id 256).",
        "",
        "corpus role documents tokens bytes/token tokens file adaptive file",
        "a train 2 7 0.71 data/build/tokens/a.h5 data/build/adaptive/a.h5",
        "b train 2 4 0.50 data/build/tokens/b.h5 data/build/adaptive/b.h5",
        "",
        "a: 1 empty",
        "b: 1 passed over, 1 markers taken as borders; see data/build/corpus/b.report.jsonl",
    ]
    assert {line.split(":")[0] for line in done.stderr.splitlines()} == {"Reading", "Encoding", "Counting", "Remapping"}


@pytest.mark.slow
def test_what_is_passed_over_in_the_corpora_folder_is_named(project):
    partial = "Passed over in data/corpora: 1 (partial download): wiki.jsonl.part\n"
    assert partial in project.write({"wiki.jsonl.part": "x"}).command("build", code=1).said
    project.write({"train.txt": "a", "valid.txt": "b", "README.md": "c"})
    for command in "inspect", "build", "refresh", "status":
        said = project.command(command).stdout
        assert partial in said and "1 (side file): README.md" in said
    passed_over = json.loads(project.command("status", "--json").stdout)["passed_over"]
    assert passed_over == {"README.md": "side file", "wiki.jsonl.part": "partial download"}


@pytest.mark.slow
def test_a_terminal_gets_bars(project):
    project.write({"a.txt": "text"})
    reader, terminal = pty.openpty()
    options = {"cwd": project.root, "stdout": subprocess.DEVNULL, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([BIN / "tok-assets", "build"], stderr=terminal, **options) as process:
        os.close(terminal)
        shown = b""
        with open(reader, "rb", buffering=0) as screen:
            try:
                while more := screen.read(1 << 16):
                    shown += more
            except OSError:  # How Linux says that the other side has closed.
                pass
    assert process.returncode == 0 and "Encoding" in shown.decode() and "━" in shown.decode()


def test_any_one_key_of_the_written_settings_can_be_switched_on(tmp_path):
    subprocess.run([BIN / "tok-assets", "init"], cwd=tmp_path, check=True, capture_output=True)
    written = (tmp_path / "tok-assets.toml").read_text()
    for line in re.findall(r"^# (?!source)\w+ = .*", written, re.MULTILINE):
        parse_settings(written.replace(line, line.removeprefix("# ")), tmp_path)


def test_a_mistake_is_one_message(project):
    assert project.command("build", code=1).said.startswith("error: There are no corpora in ")
    project.write({"a.jsonl": jsonl("x", field="body")})
    assert project.command("build", code=1).said == (
        f"error: {project.corpora}/a.jsonl:1: no single field 'text' (there is 'body'). Set text_field to the field "
        'that holds the document. To go on without it, set on_error = "skip".\n'
    )


def test_show_prints_origin_text_and_tokens_but_no_control_code_of_the_text(project):
    project.write({"a/b.jsonl": jsonl("first", "", "é\x1b[2Jx")}).build()
    assert project.command("show", "a", "1").stdout.split("\n\n") == [
        "a, document 1: b.jsonl:3, 7 tokens",
        "é\\x1b[2Jx",
        "é|\\x1b|[|2|J|x",
        "195 169 27 91 50 74 120\n",
    ]
    coloured = project.command("show", "a", "1", env=os.environ | {"FORCE_COLOR": "1", "NO_COLOR": ""}).stdout
    assert "\x1b[30;48;5;153mé\x1b[0m" in coloured and "\x1b[2J" not in coloured
    assert "has 2 documents" in project.command("show", "a", "2", code=1).said


def test_export_takes_corpora_after_its_options(project):
    project.write({"a.txt": "one", "b.txt": "two"}).build()
    project.command("export", "text", "--out", "out", "b")
    assert (project.root / "out/train.txt").read_text().strip() == f"two{MARK}"
    assert "Did you mean `a`" in project.command("export", "text", "aa", "--out", "out", code=1).said


def exported(folder):
    """The documents of each file of a text export."""
    return {path.stem: path.read_text().split(f"{MARK}\n")[:-1] for path in folder.glob("*.txt")}


@pytest.mark.slow
def test_a_removed_corpus_stays_in_the_exports_until_a_build(project):
    project.configure(f'{BYTES}[export]\nformats = ["text"]\n').write({"a.txt": "one", "gone/1.txt": "two"})
    project.write({"w/train.txt": "three", "w/valid.txt": "four"}).command("build")
    shutil.rmtree(project.corpora / "gone")
    (project.corpora / "w/valid.txt").unlink()
    project.write({"a.txt": "edited"}).command("refresh")
    assert exported(project.out / "exports/text") == {"train": ["edited", "two", "three"], "val": ["four"]}
    assert "Everything is up to date" in project.command("refresh").said

    assert "`gone` is left out" in project.command("export", "text", "--out", "out").said
    assert exported(project.root / "out") == {"train": ["edited", "three"]}
    project.command("build")
    project.write({"a.txt": "again"}).command("refresh")
    assert exported(project.out / "exports/text") == {"train": ["again", "three"]}


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ("", "openai-community/gpt2"),
        ('[tokenizer]\nload = "some/model"\n', "some/model"),
        ('[export]\ntokenizer_name = "mine"\n', "mine"),
        ('[export]\nids = "adaptive"\n', None),
        ("[tokenizer]\nlowercase = true\n", None),
        (BYTES, None),
    ],
)
def test_datatrove_names_a_tokenizer_from_the_hub(project, monkeypatch, settings, name):
    monkeypatch.setattr(files, "_find_on_hub", lambda *_: files.Files(project.root / "bytes.json", lambda _: None))
    settings += "" if "[export]" in settings else "[export]\n"
    project.configure(f'{settings}formats = ["datatrove"]').write({"a.txt": "one"}).build()
    project.command("export", "datatrove", "--out", "out")
    for folder in project.out / "exports/datatrove", project.root / "out":
        assert (folder / "train/train.ds.metadata").read_text().startswith(f"{name or folder.resolve()}|2\n")


def test_the_version_is_the_installed_packages(project):
    assert project.command("--version").stdout == f"tok-assets {importlib.metadata.version('tok-assets')}\n"


@pytest.mark.slow
def test_the_readmes_first_screen_is_true(project, monkeypatch):
    readme = (REPOSITORY / "README.md").read_text()
    project.add_sample().configure((REPOSITORY / "tok-assets.toml").read_text())
    assert project.command("build").stdout in readme
    monkeypatch.chdir(project.root)
    exec(readme.split("```python\n")[1].split("```")[0], names := {})
    assert names["first"].tolist() == project.ids("novel")[0] and names["inputs"].shape[1] == 1024
