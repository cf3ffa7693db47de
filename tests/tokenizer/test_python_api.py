"""Tokenizers and packed arrays from Python, and the manual's snippets."""

import re

import h5py
import pyarrow
import pytest
from hub_tokenizers import GPT2, ROBERTA, folder_of, from_hub
from support import MARK, REPOSITORY, SEPARATOR, jsonl, prose

import tok_assets


def test_encode_decode_and_look_up():
    gpt2, roberta = from_hub(GPT2), from_hub(ROBERTA)
    assert gpt2.encode("Hello world", start=True, end=True).tolist() == [50256, 15496, 995, 50256]
    assert roberta.encode("Hello world", start=True, end=True).tolist() == [0, 31414, 232, 2]
    assert gpt2.encode("").tolist() == []
    assert gpt2.decode(gpt2.encode(f"雨 {MARK}\r\n", end=True)) == f"雨 {MARK}\r\n{MARK}"
    assert (gpt2.token_to_id("Ġworld"), gpt2.id_to_token(995)) == (995, "Ġworld")
    assert gpt2.token_to_id("no such token") is gpt2.id_to_token(50257) is gpt2.id_to_token(-1) is None
    with pytest.raises(ValueError, match="from 0 to 50256"):
        gpt2.decode([50257])


def test_pack_writes_what_a_build_writes(project, shrink):
    shrink()
    texts, path = ["", *prose(50), None, "word " * 900], project.root / "new" / "a.h5"
    project.write({"c.jsonl": jsonl(*texts)}).build()
    with pytest.warns(UserWarning, match="2 empty or blank texts"):
        tok_assets.pack(iter(texts), tok_assets.load_tokenizer(project.root / "bytes.json"), path, progress=True)
    with h5py.File(path) as file:
        built = project.read("tokens/c.h5")
        assert all((file[name][:] == built[name]).all() for name in ("tokens", "docs", "hashes"))
        assert file.attrs["separator"] == SEPARATOR
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_pack_keeps_the_earlier_file(project):
    tokenizer, path = tok_assets.load_tokenizer(project.root / "bytes.json"), project.root / "new" / "a.h5"
    tok_assets.pack(["kettle"], tokenizer, path)
    with pytest.raises(tok_assets.UserError, match="Text 1 is not a valid string"):
        tok_assets.pack(["a", 7], tokenizer, path)
    assert tok_assets.open(path).text(0) == "kettle" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ({"id": "text"}, "its keys"),
        ({"a", "b"}, "sorted"),
        (pyarrow.table({"text": ["a"]}), "a table"),
        (b"a", "one string"),
    ],
)
def test_what_is_no_row_of_texts_is_refused(project, texts, words):
    tokenizer = tok_assets.load_tokenizer(project.root / "bytes.json")
    with pytest.raises(tok_assets.UserError, match=words):
        tok_assets.pack(texts, tokenizer, project.root / "a.h5")
    with pytest.raises(tok_assets.UserError, match=words):
        tok_assets.train_tokenizer(texts)
    assert tok_assets.pack({"id": "text"}.values(), tokenizer, project.root / "a.h5").text(0) == "text"


def test_the_manuals_snippets_run(project, monkeypatch):
    folder_of(GPT2)
    monkeypatch.chdir(project.add_sample().root)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/tokenizers.md").read_text(), re.DOTALL):
        exec(snippet, names)
    assert names["ids"].tolist() == [15496, 995, 50256]
    assert names["novel"].text(0) == names["texts"][0]
