"""The settings file: where it is found, what it refuses, and that the manual lists all of it."""

import re
from pathlib import Path

import pytest
from source_files import BOM
from support import REPOSITORY
from test_settings_properties import KEYS

from tok_assets.errors import UserError
from tok_assets.settings import load_settings, parse_settings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[read]\ntextfield = 'a'", "Did you mean `text_field`?"),
        ("[tokeniser]", "Did you mean `tokenizer`?"),
        ("[tokenizer]\nvocab_size = 300", "It belongs under [tokenizer.train]."),
        ("[corpus.wiki.validation]", '[corpus."wiki.validation"]'),
        ("[corpus.a]\nsplit = 'lines'", "Did you mean `line`?"),
        ("[read]\ndedup = 'yes'", "Expected `bool`"),
        ("[read]\nencoding = 'hex'", "is no text encoding"),
        ("[read]\ntext_field = 0", "a column number from 1"),
        ("[read]\ntext_field = 0x" + "f" * 5000, "is too large"),
        ('[paths]\nbuild = "a\\u0000"', "NUL"),
        ("[tokenizer]\nload = 'a'\n[tokenizer.train]", "keep one of them"),
        ("[adaptive]\ncutoffs = [9, 3]", "rising"),
        ("read = 3", "must be a table"),
        ("[read]\nsplit = line", "line 2"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_fix(text, words):
    with pytest.raises(UserError, match=re.escape(words)):
        parse_settings(text, Path())


def test_a_corpus_takes_from_read_what_it_does_not_set():
    corpus = parse_settings("[corpus.a]\nsplit = 'line'\n[read]\nsplit = 'paragraph'\ndedup = true", Path()).corpus["a"]
    assert (corpus.split, corpus.dedup) == ("line", True)


def test_paths_start_at_the_file_wherever_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_settings().build_folder == tmp_path / "data/build"
    for folder in (".", "variable", "flag"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "tok-assets.toml").write_bytes(BOM + b"[paths]\r\nbuild = 'out'\r\n")
    assert load_settings().build_folder == tmp_path / "out"
    monkeypatch.setenv("TOK_ASSETS_CONFIG", "variable/tok-assets.toml")
    assert load_settings().build_folder == tmp_path / "variable/out"
    assert load_settings("flag/tok-assets.toml").build_folder == tmp_path / "flag/out"
    with pytest.raises(UserError, match="no such settings file"):
        load_settings("gone.toml")


def test_the_manual_has_a_row_for_each_key():
    manual = (REPOSITORY / "docs/settings.md").read_text()
    keys = {key for table, keys in KEYS.items() if table != "export" for key in keys}
    assert set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE)) == keys - {"train"} | {"formats"}


@pytest.mark.parametrize("page", ["settings", "sources", "tokenizers", "curating"])
def test_the_manuals_examples_are_valid(page):
    examples = re.findall(r"```toml\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(), re.DOTALL)
    assert examples and all(parse_settings(text, Path()) != parse_settings("", Path()) for text in examples)
