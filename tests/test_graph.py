"""The arrays are what a plain program would make of the same documents."""

import json
import subprocess
import sys
import tempfile
from collections import Counter

import h5py
import numpy as np
import pytest
import tokenizers
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MARK, SEPARATOR, TRAINED, Project, byte_tokenizer, jsonl, prose

import tok_assets
from tok_assets.errors import UserError
from tok_assets.tokenizer import encoder
from tok_assets.tokenizer.spec import special_token

LOADED = '[tokenizer]\nload = "tokenizer.json"\n'
WORDS = [
    "the",
    " the",
    " and",
    "ing",
    " ",
    "  ",
    "\n",
    "\r\n",
    "'s",
    "1818",
    "é",
    "雨。",
    "🌧",
    "\uffff",
    MARK,
    "\0",
    "౜",
]
TEXTS = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=150).map("".join)


def plain_arrays(corpora, tokenizer_json, separator, vocab_size):
    engine = tokenizers.Tokenizer.from_str(tokenizer_json).compile()
    plain = {"add_special_tokens": False, "encode_special_tokens": True, "padding": None, "truncation": None}
    tokens, docs = {name: [] for name in corpora}, {name: [] for name in corpora}
    for name, texts in corpora.items():
        for text in filter(str.strip, texts):
            docs[name].append(len(tokens[name]))
            tokens[name] += [separator, *engine.encode(text, **plain).ids]
    counts = Counter(token for ids in tokens.values() for token in ids)
    inverse = sorted(range(vocab_size), key=lambda token: (-counts[token], token))
    return tokens, docs, inverse


@pytest.fixture(scope="module")
def trained():
    return tok_assets.train_tokenizer(prose(300), vocab_size=500)


@settings(max_examples=30)
@given(
    corpora=st.dictionaries(
        st.sampled_from("ab"), st.lists(TEXTS, max_size=25).filter(lambda texts: any(map(str.strip, texts))), min_size=1
    ),
    part_bytes=st.sampled_from([32, 64, 300, 4096]),
    fast_lane=st.booleans(),
)
def test_the_pipeline_equals_a_plain_program(trained, shrink, monkeypatch, corpora, part_bytes, fast_lane):
    shrink(part_bytes)
    monkeypatch.setattr(encoder, "FAST_LANE_BYTES", 0 if fast_lane else 1 << 60)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder).configure(LOADED)
        trained.save(project.root / "tokenizer.json")
        project.write({f"{name}.jsonl": jsonl(*texts) for name, texts in corpora.items()}).build()
        tokens, docs, inverse = plain_arrays(corpora, trained.json.decode(), trained.separator, trained.vocab_size)
        assert project.read("rank_map.h5")["inverse"].tolist() == inverse
        for name, texts in corpora.items():
            plain, ranked = project.read(f"tokens/{name}.h5"), project.read(f"adaptive/{name}.h5")
            assert plain["tokens"].tolist() == tokens[name]
            assert [inverse[rank] for rank in ranked["tokens"]] == tokens[name]
            assert plain["docs"].tolist() == ranked["docs"].tolist() == docs[name]
            hashes = [xxhash.xxh3_64_intdigest(text.encode()) for text in texts if text.strip()]
            assert plain["hashes"].tolist() == ranked["hashes"].tolist() == hashes
            counts = Counter(tokens[name])
            assert project.read(f"counts/{name}.h5")["counts"].tolist() == [counts[n] for n in range(len(inverse))]


def test_files_have_the_documented_layout(project):
    project.write({"a.txt": "aab"}).build()
    with h5py.File(project.out / "adaptive/a.h5") as file, h5py.File(project.out / "tokens/a.h5") as plain:
        assert {name: data.dtype.name for name, data in file.items()} == {
            **dict.fromkeys(["tokens", "map", "inverse"], "uint16"),
            **dict.fromkeys(["docs", "cutoffs"], "int64"),
            "hashes": "uint64",
            "tokenizer": "uint8",
        }
        assert plain["tokens"][:].tolist() == [SEPARATOR, 97, 97, 98]
        assert file["tokens"][:].tolist() == [2, 0, 0, 1]
        assert [file.attrs[key] for key in ("format_version", "separator", "bos", "vocab_size")] == [1, 2, -1, 257]
        assert file.attrs["vocabulary"] != plain.attrs["vocabulary"]
        assert file["tokenizer"][:].tobytes() == (project.out / "tokenizer.json").read_bytes()
        assert all(file[name].chunks is None and file[name].id.get_offset() % 8 == 0 for name in ("tokens", "docs"))
        assert tok_assets.open(project.out / "tokens/a.h5").text(0) == "aab"  # While h5py has it open too.


@pytest.mark.parametrize("where", ["vocabulary", "added token"])
def test_ids_above_65535_get_four_bytes(project, where):
    spec = byte_tokenizer()
    n_fillers = 70_000 if where == "vocabulary" else 65_536 - 257
    spec["model"]["vocab"] |= {f"filler{n}": 257 + n for n in range(n_fillers)}
    high = 257 + n_fillers
    if where == "vocabulary":
        spec["model"]["vocab"]["ab"], spec["model"]["merges"] = high, ["a b"]
    else:
        spec["added_tokens"].append(special_token("ab", high) | {"special": False})
    (project.root / "bytes.json").write_text(json.dumps(spec))
    project.write({"a.txt": "abc"}).build()
    plain, ranked = project.read("tokens/a.h5"), project.read("adaptive/a.h5")
    assert plain["tokens"].dtype == ranked["tokens"].dtype == ranked["map"].dtype == np.uint32
    assert plain["tokens"].tolist() == ranked["inverse"][ranked["tokens"]].tolist() == [SEPARATOR, high, 99]


def test_the_separators_spelling_in_a_record_is_text(project):
    project.write({"a.jsonl": jsonl(f"one {MARK} two")}).build()
    assert project.documents("a") == [f"one {MARK} two"]


def test_baked_in_truncation_and_padding_are_ignored(project):
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "Ā"}
    spec = byte_tokenizer() | {
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "padding": padding | {"pad_to_multiple_of": None},
    }
    (project.root / "bytes.json").write_text(json.dumps(spec))
    project.write({"a.jsonl": jsonl("longer than four", "ab")}).build()
    assert project.documents("a") == ["longer than four", "ab"]


@pytest.mark.slow
def test_workers_do_not_change_the_arrays(tmp_path):
    """Large enough for worker processes, slices, the fast lane and a document in sections."""
    texts = [*prose(30_000, n_words=100), " ".join(prose(18_000, seed=1, n_words=100))]
    outputs = []
    for workers in (1, 3):
        project = Project(tmp_path / str(workers))
        project.configure(f"{TRAINED.replace('600', '600, sample_bytes = 100000')}[compute]\nworkers = {workers}\n")
        project.write({"big.jsonl": jsonl(*texts)}).build()
        outputs.append(project.outputs())
    assert outputs[0] == outputs[1]
    assert "verified, 30,001 documents" in project.command("verify").stdout


def test_held_out_corpora_fit_neither_tokenizer_nor_rank_map(tmp_path):
    train = {"wiki/train.jsonl": jsonl(*prose(200))}
    alone, both = (Project(tmp_path / name).configure(TRAINED).write(train) for name in "ab")
    alone.build()
    both.write({"wiki/valid.jsonl": jsonl(*["zzzz qqqq"] * 900)}).build()
    assert all(alone.outputs()[name] == both.outputs()[name] for name in ("tokenizer.json", "rank_map.h5"))
    assert len(both.ids("wiki.validation", "adaptive")) == 900


def test_cutoffs_can_be_set_and_must_fit(project):
    project.write({"a.txt": "abc"}).configure('[tokenizer]\nload = "bytes.json"\n[adaptive]\ncutoffs = [2, 9]').build()
    assert project.read("adaptive/a.h5")["cutoffs"].tolist() == [2, 9]
    with pytest.raises(UserError, match="below the vocabulary's size, 257"):
        project.configure('[tokenizer]\nload = "bytes.json"\n[adaptive]\ncutoffs = [257]').build()


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import tok_assets.graph.clean, tok_assets.graph.verify, tok_assets.api", "dagster"),
        ("import tok_assets; tok_assets.open, tok_assets.Loader", "dagster tokenizers msgspec xxhash torch"),
        ("import tok_assets.cli; tok_assets.cli.make_parser()", "dagster numpy h5py"),
    ],
)
def test_imports_point_one_way(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "tok_assets" in loaded.split() and not set(absent.split()) & set(loaded.split())
