"""Special tokens that documents spell are text or ids, as `special_tokens` says."""

import json

import pytest
from support import BYTES, MARK, SEPARATOR, byte_tokenizer, jsonl, prose

import tok_assets
from tok_assets.errors import UserError
from tok_assets.tokenizer import encoder
from tok_assets.tokenizer.spec import special_token, template

START, END = 257, 258


@pytest.fixture
def project(project):
    spec = byte_tokenizer()
    spec["added_tokens"] += [special_token("<s>", START), special_token("<|end|>", END)]
    spec["post_processor"] = template([START, "A"], [START, "A", START, "B"], {START: "<s>"})
    (project.root / "bytes.json").write_text(json.dumps(spec))
    return project


def turns(n_spelled, n_docs):
    return jsonl(*(f"{number}<|end|>" if number < n_spelled else f"{number}" for number in range(n_docs)))


@pytest.mark.parametrize(("n_spelled", "n_docs"), [(11, 20), (1800, 3000)])
def test_the_build_asks_if_most_documents_spell_one(project, shrink, n_spelled, n_docs):
    shrink(2048)
    project.write({"a.jsonl": turns(n_spelled, n_docs)})
    with pytest.raises(UserError, match=r"`a` spell a special token, such as <\|end\|>. Set special_tokens"):
        project.build()
    project.configure(special_tokens="text").build()
    assert project.ids("a")[0] == [START, *b"0<|end|>"]
    with pytest.raises(UserError, match="special_tokens"):
        project.configure().build()


@pytest.mark.parametrize(("n_spelled", "n_docs"), [(10, 20), (19, 19), (1200, 3000)])
def test_otherwise_spellings_are_text(project, n_spelled, n_docs):
    project.write({"a.jsonl": turns(n_spelled, n_docs)}).build()
    assert project.ids("a")[0] == [START, *b"0<|end|>"]
    fingerprint = project.read("tokens/a.h5")["fingerprint"]
    project.configure(special_tokens="text").build()
    assert project.read("tokens/a.h5")["fingerprint"] == fingerprint


@pytest.mark.parametrize("fast_lane_bytes", [0, 1 << 60])
def test_parse_gives_ids_and_one_start_token(project, shrink, monkeypatch, fast_lane_bytes):
    shrink()
    monkeypatch.setattr(encoder, "FAST_LANE_BYTES", fast_lane_bytes)
    texts = jsonl(f"<s>a<|end|>b{MARK}<s>c{MARK}", "d", "<s>", "<s>" + "so on<|end|>\n" * 300, "<s><s>")
    project.write({"chat.jsonl": texts, "web.jsonl": texts}).build()
    project.configure(f'{BYTES}[corpus.chat]\nspecial_tokens = "parse"\n').refresh()
    assert project.ids("chat") == [
        [START, *b"a", END, *b"b", SEPARATOR, START, *b"c", SEPARATOR],
        [START, *b"d"],
        [START],
        [START, *[*b"so on", END, *b"\n"] * 300],
        [START, START],
    ]
    assert project.ids("web")[2] == [START, *b"<s>"]


def test_verify_and_show_follow_parse(project):
    project.write({"a.jsonl": jsonl(f"<s>a<|end|>{MARK}b", *prose(3))}).configure(special_tokens="parse").build()
    project.command("verify")
    assert f"97 {END} {SEPARATOR} 98" in project.command("show", "a", "0").said


def test_pack_asks_and_takes_the_answer(project):
    tokenizer, path = tok_assets.load_tokenizer(project.root / "bytes.json"), project.root / "a.h5"
    with pytest.raises(UserError, match="special_tokens"):
        tok_assets.pack(["a<|end|>"] * 20, tokenizer, path)
    with pytest.raises(UserError, match="Did you mean `parse`"):
        tok_assets.pack(["a"], tokenizer, path, special_tokens="parsed")
    assert tok_assets.pack(["a<|end|>"] * 20, tokenizer, path, special_tokens="parse")[0].tolist() == [97, END]
