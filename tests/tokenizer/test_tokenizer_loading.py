"""Tokenizers from the hub and from files: their separators, start tokens and ids."""

import json
import shutil
from types import SimpleNamespace

import pytest
from hub_tokenizers import BERT, GPT2, NAMES, ROBERTA, SMOLLM2, T5, XLMR, folder_of, from_hub, same, spec_of, with_added
from support import MARK, byte_tokenizer

import tok_assets
from tok_assets import UserError, load_tokenizer
from tok_assets.tokenizer.spec import BYTE_LETTERS, merge_pairs, new_spec, template

OPENINGS = {GPT2: [50256], ROBERTA: [2, 0], SMOLLM2: [0], BERT: [102, 101], XLMR: [2, 0], T5: [1]}


@pytest.mark.parametrize("name", NAMES)
def test_the_separator_and_start_token_are_its_own_and_no_text_forges_them(name):
    tokenizer = from_hub(name)
    assert tokenizer.facts.opening == OPENINGS[name]
    specials = {token["id"]: token["content"] for token in spec_of(name)["added_tokens"] if token["special"]}
    text = "".join(f"{token} a{token}b {token}\n" for token in specials.values())
    assert not set(tokenizer.encode(text).tolist()) & (specials.keys() - {tokenizer.facts.unknown})


@pytest.mark.parametrize(
    ("keys", "opening"), [("", [102, 101]), ("bos = false", [102]), ('separator = "[CLS]"', [101])]
)
def test_a_start_token_is_written_once(project, keys, opening):
    project.configure(f'[tokenizer]\nload = "{folder_of(BERT)}"\n{keys}').write({"c.txt": f"Hello{MARK}world"}).build()
    assert project.read("tokens/c.h5")["tokens"].tolist() == [*opening, 7592, *opening, 2088]


@pytest.mark.parametrize(
    ("name", "vocab", "merges", "load"),
    [
        (ROBERTA, "vocab.json", "merges.txt", ""),
        (GPT2, "gpt2-vocab.json", "gpt2-merges.txt", "gpt2-merges.txt"),
        (GPT2, "aitextgen-vocab.json", "merges.txt", ""),
        (GPT2, "encoder.json", "vocab.bpe", "encoder.json"),
    ],
)
def test_a_vocabulary_with_its_merges(tmp_path, name, vocab, merges, load):
    spec = spec_of(name)
    (tmp_path / vocab).write_text(json.dumps(spec["model"]["vocab"]))
    (tmp_path / merges).write_text("\r\n".join(["#version: 0.2", *map(" ".join, merge_pairs(spec)), ""]), "utf-8")
    assert same(load_tokenizer(tmp_path / load), from_hub(name))


def test_a_word_piece_vocabulary(tmp_path):
    vocab = spec_of(BERT)["model"]["vocab"]
    (tmp_path / "vocab.txt").write_text("".join(f"{token}\n" for token in sorted(vocab, key=vocab.get)), "utf-8")
    assert same(load_tokenizer(tmp_path), from_hub(BERT))
    assert load_tokenizer(tmp_path, lowercase=False).encode("hello Hello").tolist() == [7592, 100]


def test_a_separator_that_is_not_listed_as_special_cannot_be_forged(tmp_path):
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in ("?", "</s>", *"</s>a")]}
    (tmp_path / "tokenizer.json").write_text(json.dumps(new_spec(model)))
    assert load_tokenizer(tmp_path).encode("a</s>", end=True).tolist() == [6, 2, 3, 4, 5, 1]


def test_lowercase_and_prefixes():
    plain, changed = from_hub(GPT2), from_hub(GPT2, lowercase=True, add_prefix_space=True, add_prefix_new_line=True)
    assert plain.decode(changed.encode("Hello World")) == " \nhello world"


def test_an_id_that_the_library_numbers_otherwise_frames_no_document(load):
    opens_with_300 = {"post_processor": template([300, "A"], ["A", "B"], {300: "<s>"})}
    shared = byte_tokenizer()  # The separator is counted on from the model's size, to the id of "ab".
    shared["model"]["vocab"] = {letter: byte for byte, letter in BYTE_LETTERS.items()} | {"ab": 257}
    for spec in (with_added("<s>", 300) | opens_with_300, byte_tokenizer() | opens_with_300, shared):
        with pytest.raises(UserError, match="do not agree on one token"):
            load(spec)
    assert load(with_added("<unused>", 300)).separator == 256


def test_a_special_token_may_have_letters_that_stand_for_no_byte(load):
    end = "<｜end▁of▁sentence｜>"
    tokenizer = load(json.loads(json.dumps(byte_tokenizer()).replace(MARK, end)))
    assert (tokenizer.separator, tokenizer.vocab_size, tokenizer.decode([256])) == (256, 257, end)


def test_a_normalizer_does_not_rename_special_tokens(load, tmp_path):
    closes = {"post_processor": template(["A", 257], ["A", 257, "B"], {257: "[END]"})}
    tokenizer = load(with_added("[END]", 257, normalized=True) | closes, lowercase=True)
    assert tokenizer.separator == tokenizer.token_to_id("[END]") == 257
    assert tokenizer.id_to_token(257) == tokenizer.decode([257]) == "[END]"
    assert tok_assets.pack(["A"], tokenizer, tmp_path / "a.h5").decode([257, 97]) == "[END]a"


def test_a_prefix_line_end_is_refused_beside_ordinary_added_tokens(load):
    with pytest.raises(UserError, match="Remove add_prefix_new_line"):
        load(with_added("    ", 257, special=False), add_prefix_new_line=True)


def test_a_prefix_space_that_a_normalizer_adds(load):
    model = {"type": "BPE", "vocab": {"</s>": 0, "▁": 1, "a": 2}, "merges": []}
    spec = new_spec(model, ["</s>"], normalizer={"type": "Prepend", "prepend": "▁"})
    assert [load(spec, add_prefix_space=wanted).encode("a").tolist() for wanted in (True, False)] == [[1, 2], [2]]


def test_a_special_token_of_one_character_stays_text(load):
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"§": 256}
    spec = new_spec({"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}, ["§"])
    assert load(spec, separator="§").encode("a§").tolist() == list("a§".encode())


def test_text_that_the_tokenizer_cannot_encode_is_explained(load):
    spec = new_spec({"type": "Unigram", "unk_id": None, "vocab": [["</s>", 0.0], ["a", -1.0]]})
    with pytest.raises(UserError, match=r"cannot encode a document.*unk_id"):
        load(spec).encode("b")


def test_truncation_and_dropout_in_the_file_are_ignored(tmp_path):
    spec = byte_tokenizer() | {"truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0}}
    spec["model"]["dropout"] = 0.5
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    assert load_tokenizer(tmp_path).encode("kettle").tolist() == list(b"kettle")


def test_without_an_end_of_text_token_the_candidates_are_listed(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(byte_tokenizer()).replace(MARK, "<stop>"))
    with pytest.raises(UserError, match=r"has no end-of-text token.*separator.*<stop>"):
        load_tokenizer(tmp_path)
    assert load_tokenizer(tmp_path, separator="<stop>").separator == 256
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": {"content": "<stop>"}}')
    assert load_tokenizer(tmp_path).separator == 256


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("spiece.model", "\n\x0e", "not a whole SentencePiece model"),
        ("cl100k_base.tiktoken", "IQ== 0\n", "Set .tokenizer. pattern"),
        ("a.tiktoken", "IQ== 0\nIg=\n", "a.tiktoken:2: not a token in base64"),
        ("tekken.json", '{"config": {}}', "not a tokenizer's JSON.*pattern"),
        ("tokenizer.json", '{"model": {"vocab": {"</s>": 0}}, "normalizer": {"type": "?"}}', "not a usable tokenizer"),
        ("tokenizer.json", '{"model": {"vocab"', "not a tokenizer's JSON"),
        ("tokenizer.json", '{"model": {}}', "not a usable tokenizer"),
        ("vocab.json", "{}", "no merges.txt beside it"),
        ("tokenizer.model", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tokenizer.json", '{"model": {"vocab": {"</s>": -1}}}', "not from 0 to 16,777,215"),
        ("vocab.txt", "a\nb\n", "not a BERT vocabulary"),
        ("notes.md", "", "holds no tokenizer.json"),
    ],
)
def test_files_that_are_no_tokenizer(tmp_path, file, content, words):
    (tmp_path / file).write_text(content)
    with pytest.raises(UserError, match=words):
        load_tokenizer(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub: each file's name maps to its path, or to what fetching it raises."""
    import huggingface_hub

    files = {}

    def download(name, file, revision):
        found = files.get((file, revision), huggingface_hub.errors.EntryNotFoundError("404"))
        if isinstance(found, Exception):
            raise found
        return shutil.copy(found, tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: None)
    return files


def test_a_hub_name_is_fetched_at_its_revision(hub, project):
    hub["tokenizer.json", "v2"] = project.root / "bytes.json"
    assert load_tokenizer("some/name", revision="v2").vocab_size == 257
    with pytest.raises(UserError, match=r"some/name: no such folder here, and the hub has no tokenizer"):
        load_tokenizer("some/name")


def test_telemetry_is_off_though_the_client_was_imported_first(hub, project, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    hub["tokenizer.json", None] = project.root / "bytes.json"
    load_tokenizer("some/name")
    assert constants.HF_HUB_DISABLE_TELEMETRY


def test_a_failed_request_is_not_taken_for_a_missing_file(hub, project):
    from huggingface_hub.errors import LocalEntryNotFoundError

    hub["tokenizer.json", None] = project.root / "bytes.json"
    hub["tokenizer_config.json", None] = LocalEntryNotFoundError("No connection")
    with pytest.raises(UserError, match=r"did not give its tokenizer_config.json \(No connection\).*HF_TOKEN"):
        load_tokenizer("some/name")


def test_a_mirrors_bare_404_is_a_missing_file(hub, project):
    from huggingface_hub.errors import LocalEntryNotFoundError

    hub["tokenizer.json", None] = project.root / "bytes.json"
    hub["tokenizer_config.json", None] = error = LocalEntryNotFoundError("Not in the cache")
    error.__cause__ = OSError("404")
    error.__cause__.response = SimpleNamespace(status_code=404)
    assert load_tokenizer("some/name").separator == 256


def test_a_cache_without_a_chat_template_serves_while_the_hub_is_out_of_reach(hub, project):
    from huggingface_hub.errors import LocalEntryNotFoundError

    hub["tokenizer.json", None] = project.root / "bytes.json"
    hub["chat_template.jinja", None] = LocalEntryNotFoundError("No connection")
    assert load_tokenizer("some/name").separator == 256


@pytest.mark.parametrize(
    ("name", "start"),
    [(GPT2, "6d4cde74"), (BERT, "4bbeed43"), (T5, "f0aaba5f"), ("answerdotai/ModernBERT-base", "fe27cf95")],
)
def test_the_vocabulary_has_the_fingerprint_that_rank_maps_of_0_1_0_store(name, start):
    assert from_hub(name).facts.vocabulary.startswith(start)


@pytest.mark.parametrize("layout", [{"indent": 2}, {"ensure_ascii": False}])
def test_a_files_layout_does_not_change_the_fingerprint(tmp_path, layout):
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec_of(GPT2), **layout), "utf-8-sig")
    # Release 0.1.0 gave this value, and loader states rest on it.
    assert load_tokenizer(tmp_path).fingerprint == from_hub(GPT2).fingerprint == "413ecb747b9328c138cf32206d4eadd6"


def test_broken_merges_are_explained(load):
    spec = byte_tokenizer()
    spec["model"]["merges"] = ["no such"]
    with pytest.raises(UserError, match="tokenizer is not usable"):
        load(spec).encode("a")


def test_a_bare_vocabulary_with_other_rules_is_refused(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps(byte_tokenizer()["model"]["vocab"] | {".Ċ": 257}))
    (tmp_path / "merges.txt").write_text(". Ċ\n", "utf-8")
    with pytest.raises(UserError, match="other rules for dividing words than GPT-2's"):
        load_tokenizer(tmp_path)
    assert load_tokenizer(tmp_path, pattern="llama3").encode("a.\n").tolist() == [97, 257]
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    (tmp_path / "tokenizer_config.json").write_text('{"word_tokenizer_type": "mecab"}')
    with pytest.raises(UserError, match="other rules for dividing words than BERT's"):
        load_tokenizer(tmp_path / "vocab.txt")


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        ({"ignore_merges": "yes"}, None, "model or added tokens cannot be read"),
        ({"merges": [["a", 1]]}, None, "merges cannot be read"),
        ({}, "/////wAAAAA=", "table is damaged"),
        ({}, "AAAAAAAAAAA=", "index out of bounds"),  # The library panics at this one.
    ],
)
def test_a_damaged_tokenizer_json_is_refused(load, model, table, message):
    spec = byte_tokenizer()
    spec["model"]["vocab"] |= {"<|endo": 257, "ftext|>": 258}  # With these halves of a token, the merges are parsed.
    spec["model"] |= model
    spec["normalizer"] = table and {"type": "Precompiled", "precompiled_charsmap": table}
    with pytest.raises(UserError, match=message):
        load(spec).encode("é")


def test_a_huge_id_is_refused_before_the_library_sees_it(load, monkeypatch):
    monkeypatch.delattr("tok_assets.tokenizer.vocabulary.compile_spec")
    spec = byte_tokenizer()
    spec["model"]["vocab"][MARK] = 1 << 31
    with pytest.raises(UserError, match="id is not from 0 to"):
        load(spec)


@pytest.mark.parametrize(
    "change",
    [
        lambda spec: spec["model"].pop("merges"),
        lambda spec: spec["pre_tokenizer"].update(use_regex=0),
        lambda spec: spec.update(pre_tokenizer={"type": "Split", "pattern": {"Regex": "a"}, "invert": False}),
    ],
)
def test_what_the_engines_would_read_differently_is_refused(load, change):
    change(spec := byte_tokenizer())
    with pytest.raises(UserError, match=r"no merges|use_regex|no behavior"):
        load(spec)
