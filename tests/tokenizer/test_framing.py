"""The separator, the start token and added tokens: where they come from, and that a saved file keeps them."""

import dataclasses
import json
import shutil

import pytest
from hub_tokenizers import with_added
from support import MARK, byte_tokenizer

from tok_assets import UserError, load_tokenizer
from tok_assets.tokenizer import origin
from tok_assets.tokenizer.describe import self_contained
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import TokenizerSettings, TrainSettings
from tok_assets.tokenizer.spec import BYTE_LETTERS, byte_level_bpe, special_token, template

CONFIG = "tokenizer_config.json"


def with_specials(*specials, ordinary=(), start=None):
    """Bytes, then `specials` from id 256, then `ordinary` added tokens. The template opens with id `start`."""
    tokens = [*(BYTE_LETTERS[byte] for byte in range(256)), *specials, *ordinary]
    spec = byte_level_bpe({token: at for at, token in enumerate(tokens)}, [], specials)
    spec["added_tokens"] += [special_token(token, tokens.index(token)) | {"special": False} for token in ordinary]
    if start:
        spec["post_processor"] = template([start, "A"], [start, "A", start, "B"], dict(enumerate(tokens)))
    return spec


GEMMA = with_specials("<eos>", "<bos>", "<end_of_turn>", ordinary=["<s>", "</s>"], start=257)
DEEPSEEK = with_specials("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>")
ADDS_START = {"add_bos_token": True, "bos_token": {"content": "<｜begin▁of▁sentence｜>"}}
CASES = {
    "gemma": (GEMMA, {}, {}, [256, 257]),
    "gemma for chat": (GEMMA, {"eos_token": "<end_of_turn>"}, {}, [256, 257]),
    "only an end of turn": (with_specials("<|im_end|>", ordinary=["</s>"]), {"eos_token": "<|im_end|>"}, {}, [256]),
    "deepseek": (DEEPSEEK, ADDS_START, {}, [257, 256]),
    "deepseek without a start": (DEEPSEEK, ADDS_START, {"bos": False}, [257]),
    "a start that is not added": (DEEPSEEK, ADDS_START | {"add_bos_token": False}, {}, [257]),
    "a template that the config turns off": (GEMMA, {"add_bos_token": False}, {}, [256]),
    "a start that is the separator": (byte_tokenizer(), {"add_bos_token": True, "bos_token": MARK}, {}, [256]),
    "the config's end": (with_specials(MARK, "</s>"), {"eos_token": "</s>"}, {}, [257]),
    "an unusual end": (with_specials("<stop>"), {"eos_token": "<stop>"}, {}, [256]),
    "a chosen separator": (GEMMA, {}, {"separator": "<end_of_turn>"}, [258, 257]),
    "an ordinary separator": (GEMMA, {}, {"separator": "Ċ"}, [10, 257]),
    "no start": (GEMMA, {}, {"bos": False}, [256]),
    "a named start": (GEMMA, {}, {"bos": "<end_of_turn>"}, [256, 258]),
    "new tokens": (GEMMA, {}, {"bos": "<a>", "separator": "<b>", "add_special_tokens": ["<a>", "<b>"]}, [262, 261]),
}


@pytest.mark.parametrize(("spec", "config", "options", "opening"), CASES.values(), ids=CASES)
def test_the_frame_is_right_and_the_saved_file_alone_keeps_it(load, tmp_path, spec, config, options, opening):
    tokenizer = load(spec, {CONFIG: config}, **options)
    assert tokenizer.facts.opening == opening
    (pinned := tmp_path / "pinned").mkdir()
    tokenizer.save(pinned / "tokenizer.json")
    for copy in (load_tokenizer(pinned), load_tokenizer(pinned, **options)):
        assert (copy.facts.opening, copy.json, copy.fingerprint) == (opening, tokenizer.json, tokenizer.fingerprint)
    (pinned / CONFIG).write_bytes(tokenizer.config)
    assert load_tokenizer(pinned).fingerprint == tokenizer.fingerprint


def test_the_pinning_recipe_keeps_the_arrays(project, load):
    load(with_specials(MARK, "</s>", "<s>"), {CONFIG: {"eos_token": "</s>"}})
    project.configure('[tokenizer]\nload = "tokenizer.json"\nbos = "<s>"').write({"a.txt": "hi"}).build()
    assert project.read("tokens/a.h5")["tokens"].tolist() == [257, 258, *b"hi"]
    before = project.outputs()
    (project.root / "pinned").mkdir()
    shutil.copy(project.out / "tokenizer.json", project.root / "pinned")
    project.configure('[tokenizer]\nload = "pinned/tokenizer.json"').build()
    assert project.outputs() == before

    project.configure().build()
    (kept,) = (project.out / "history").glob("tokenizer-*.json")
    assert load_tokenizer(kept).facts.opening == [257, 258]


def test_the_note_changes_no_fingerprint_and_is_added_to_a_tokenizer_that_was_stored_without(load, tmp_path):
    spec = with_specials(MARK, "</s>")
    noted, plain = load(spec, separator="</s>"), load(spec)
    stored = Tokenizer(plain.json, dataclasses.replace(noted.facts, config=""))  # As release 0.1.0 kept it.
    assert stored.json != noted.json == self_contained(stored)
    assert stored.fingerprint == noted.fingerprint != plain.fingerprint
    assert noted.matches(stored.json) and not noted.matches(load(GEMMA).json)
    assert json.loads(stored.config)["eos_token"] == "</s>"
    assert [origin.must_reload(TokenizerSettings(load="a"), each.facts) for each in (stored, noted)] == [True, False]


def test_a_tokenizer_of_0_1_0_keeps_its_ids_until_a_build_and_then_in_history(project, load, monkeypatch):
    right = load(GEMMA)
    wrong = dataclasses.replace(right.facts, separator=260, separator_token="</s>", config="")
    with monkeypatch.context() as patch:
        patch.setattr("tok_assets.tokenizer.load.load", lambda *_: Tokenizer(right.json, wrong))
        project.configure('[tokenizer]\nload = "tokenizer.json"').write({"a.txt": "a"}).build()
    project.write({"a.txt": "b"}).refresh()
    assert project.read("tokens/a.h5")["tokens"].tolist() == [260, 257, 98]
    assert any("ids have changed" in notice for notice in project.build().notices)
    assert project.read("tokens/a.h5")["tokens"].tolist() == [256, 257, 98]
    (kept,) = (project.out / "history").glob("tokenizer-*.json")
    assert load_tokenizer(kept).facts.opening == [260, 257]


def test_the_config_in_the_build_folder_follows_the_tokenizer(project):
    config = project.write({"a.txt": "a"}).out / CONFIG
    project.build()
    config.unlink()
    assert not project.build().outcomes and json.loads(config.read_text())["eos_token"] == MARK
    (project.root / "chat_template.jinja").write_text("{{ messages }}")
    run = project.build()
    assert json.loads(config.read_text())["chat_template"] == "{{ messages }}"
    assert ([stage for stage, _ in run.outcomes], run.notices) == (["tokenizer"], [])


def test_gemmas_html_tag_stays_a_token_of_text(load):
    assert load(GEMMA).encode("<s>a</s>").tolist() == [259, 97, 260]
    with pytest.raises(UserError, match="has no end-of-text token"):
        load(with_specials("<stop>", ordinary=["</s>"]))


@pytest.mark.parametrize("token", ["<s>", "<nothing>"])
def test_bos_must_name_a_special_token(load, token):
    with pytest.raises(UserError, match=f"no special token '{token}'.*<eos>, <bos>"):
        load(GEMMA, bos=token)


@pytest.mark.parametrize(
    "beside",
    [
        {
            "added_tokens.json": {"<tool>": 300, "    ": 257, "<|pad|>": 258},
            "special_tokens_map.json": {"x_token": "<tool>"},
        },
        {
            CONFIG: {
                "added_tokens_decoder": {
                    "300": {"content": "<tool>", "special": True},
                    "257": {"content": "    ", "special": False},
                    "258": {"content": "<|pad|>", "special": True},
                }
            }
        },
    ],
)
def test_added_tokens_from_other_files_keep_their_ids(load, tmp_path, beside):
    complete = load(byte_tokenizer(), beside)
    (tmp_path / "vocab.json").write_text(json.dumps(byte_tokenizer()["model"]["vocab"]))
    (tmp_path / "merges.txt").write_text("")
    for tokenizer in (complete, load_tokenizer(tmp_path / "vocab.json")):
        assert tokenizer.encode("a    <tool>").tolist() == [97, 257, *b"<tool>"]
        assert (tokenizer.vocab_size, tokenizer.decode([258, 300])) == (301, "<|pad|><tool>")


def test_an_added_token_cannot_take_anothers_id(load):
    with pytest.raises(UserError, match="'<new>' is given id 97, which is 'a'"):
        load(byte_tokenizer(), {"added_tokens.json": {"<new>": 97}})


def test_add_special_tokens_extends_a_loaded_tokenizer(load):
    tokenizer = load(with_added("<tag>", 257, special=False), add_special_tokens=["<b>", MARK, "<tag>", "<a>", "<b>"])
    assert [tokenizer.id_to_token(n) for n in range(256, tokenizer.vocab_size)] == [MARK, "<tag>", "<b>", "<a>"]
    assert tokenizer.encode("<a><tag>").tolist() == list(b"<a><tag>")
    assert load(with_added("<tag>", 257), add_special_tokens={"<a>": 400}).decode([257, 400]) == "<tag><a>"


@pytest.mark.parametrize(
    ("tokens", "words"),
    [
        (["a"], "also ordinary text"),
        ([""], "cannot be empty"),
        ({MARK: 300}, "with id 256"),
        ({"<a>": 5}, "given id 5"),
    ],
)
def test_special_tokens_that_cannot_be_added(load, tokens, words):
    with pytest.raises(UserError, match=words):
        load(byte_tokenizer(), add_special_tokens=tokens)


def test_later_settings_count_only_when_they_are_set():
    def covered(**keys):
        return origin.settings_fingerprint(TokenizerSettings(**keys))

    # Release 0.1.0 stored these values.
    assert covered() == covered(lossy=True) == "6d29dfdd64ddf715347d1e85182e81b3"
    assert covered(train=TrainSettings(vocab_size=600), bos=False) == "896fe184739dc391edb4e310b4143304"
    assert len({covered(), covered(pattern="o200k"), covered(add_special_tokens=("<a>",)), covered(bos="<s>")}) == 4


@pytest.mark.parametrize(
    "name", ["tokenizer.model", "added_tokens.json", "special_tokens_map.json", "chat_template.jinja"]
)
def test_an_edit_to_any_file_that_is_read_changes_the_inputs(tmp_path, name):
    (tmp_path / "tokenizer.model").write_text("")
    before = origin.inputs_fingerprint(TokenizerSettings(load="."), tmp_path, [])
    (tmp_path / name).write_text("{}")
    assert origin.inputs_fingerprint(TokenizerSettings(load="."), tmp_path, []) != before
