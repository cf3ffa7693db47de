"""Text that a tokenizer drops is counted, and more than a little stops the build."""

import json

import h5py
import pytest
from hub_tokenizers import SMOLLM2, from_hub
from support import BYTES, MARK, byte_tokenizer, flip, jsonl, prose

import tok_assets
from tok_assets.errors import UserError
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.describe import describe
from tok_assets.tokenizer.settings import TokenizerSettings
from tok_assets.tokenizer.spec import BYTE_LETTERS, new_spec

LOSSY = f"{BYTES}lossy = true\n"
PLAIN = [text.encode("ascii", "ignore").decode() for text in prose(60)]


@pytest.fixture
def project(project):
    """Its tokenizer has the ASCII bytes only."""
    spec = byte_tokenizer()
    for byte in range(128, 256):
        spec["model"]["vocab"][f"<unused{byte}>"] = spec["model"]["vocab"].pop(BYTE_LETTERS[byte])
    (project.root / "bytes.json").write_text(json.dumps(spec))
    return project


@pytest.mark.parametrize("part_bytes", [256, 1 << 20])
@pytest.mark.parametrize("texts", [["雨が降る", "ok"], [*PLAIN, "señor " * 999], [*PLAIN, "雨" * 999]])
def test_much_loss_needs_lossy_in_every_build(project, shrink, texts, part_bytes):
    shrink(part_bytes)
    project.write({"a.jsonl": jsonl(*texts)})
    with pytest.raises(UserError, match=r"bytes.json drops at least .* of `a`.*lossy = true"):
        project.build()
    assert not (project.out / "tokens/a.h5").exists()
    project.configure(LOSSY).build()
    assert project.read("tokens/a.h5")["lost_bytes"] == sum(byte > 127 for byte in "".join(texts).encode())
    with pytest.raises(UserError, match="lossy = true"):
        project.configure(BYTES).build()


def test_a_refresh_that_reuses_parts_has_the_total_and_lossy_changes_nothing(project, shrink):
    shrink()
    project.write({"a/1.jsonl": jsonl("é", *PLAIN, "ñ")}).build()
    project.write({"a/2.jsonl": jsonl("雨")}).configure(LOSSY)
    assert "7 bytes of text dropped" in project.command("build").said
    project.write({"a/3.jsonl": jsonl("ü")}).refresh()
    project.write({"a/4.jsonl": jsonl("ö")}).configure(BYTES).refresh()
    assert project.read("tokens/a.h5")["lost_bytes"] == 11
    with project.open_run() as run:
        for stage in ("tokens", "adaptive"):
            assert run.stages[stage].facts(run, "a", run.stored(stage, "a"))["bytes dropped"] == 11


def test_a_file_without_a_count_is_measured_by_verify_and_not_reused(project):
    project.write({"a/1.jsonl": jsonl("雨が降る", "ok")}).configure(LOSSY).build()
    flip(project, "tokens/a.h5", "lost", 0)
    assert "wrong count of dropped text" in project.command("verify", code=1).said
    project.build()
    with h5py.File(project.out / "tokens/a.h5", "r+") as file:
        del file["lost"], file.attrs["lost_bytes"], file.attrs["spelled"]
    assert "lossy = true" in project.configure(BYTES).command("verify", code=1).said
    (project.out / "tokens/a.h5").rename(project.out / "tokens/b.h5")
    project.write({"b.jsonl": jsonl("雨が降る", "ok")})
    (project.corpora / "a/1.jsonl").write_bytes(jsonl("ok"))
    with pytest.raises(UserError, match="lossy = true"):
        project.build()


def test_pack_stops_too(project):
    source, path = project.root / "bytes.json", project.root / "a.h5"
    with pytest.raises(UserError, match="lossy"):
        tok_assets.pack(["señor"], tok_assets.load_tokenizer(source), path)
    with pytest.warns(UserWarning, match="dropped 2 bytes"):
        assert tok_assets.pack(["señor"], tok_assets.load_tokenizer(source, lossy=True), path).text(0) == "seor"


@pytest.mark.parametrize(
    ("model", "normalizer", "n_lost"),
    [
        ({}, None, 4),
        ({}, {"type": "Lowercase"}, 3),
        ({"unk_token": MARK}, None, 0),
        ({"end_of_word_suffix": "</w>"}, None, 3),  # It has no "b</w>", and here characters are counted.
    ],
)
def test_a_vocabulary_of_characters(model, normalizer, n_lost):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, MARK: 3}, "merges": ["a b"], **model}
    spec = new_spec(model, [MARK], normalizer=normalizer, pre_tokenizer={"type": "WhitespaceSplit"})
    encoder = describe(spec, TokenizerSettings(), "letters").encoder
    assert encoder.count_lost(Texts.of([b"ab ", "A雨".encode()])) == n_lost


def test_a_published_vocabulary_that_lacks_control_bytes():
    encoder = from_hub(SMOLLM2).encoder
    assert encoder.count_lost(Texts.of(["雨 and é\n".encode()])) == 0
    assert encoder.count_lost(Texts.of([b"a\x04b", b"\x04\x06"])) == 3
