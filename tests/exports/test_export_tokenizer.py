import json
import shutil

import pytest
from support import MARK, Project, byte_tokenizer
from training_files import write_file

import tok_assets
from tok_assets.tokenizer.spec import special_token

CHAT_END = "<|im_end|>"


@pytest.fixture
def chat_model(project):
    """A project whose tokenizer, like a chat model's, declares its end of turn as its end token."""
    spec = byte_tokenizer()
    spec["added_tokens"].append(special_token(CHAT_END, 257))
    (folder := project.root / "model").mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": CHAT_END, "chat_template": "{{ 1 }}"}))
    return project.configure('[tokenizer]\nload = "model"\n[export]\nformats = ["megatron"]\n').write({"a.txt": "one"})


def test_another_end_token_than_the_separator_is_pointed_out(chat_model):
    notice = f"Documents end with {MARK}, but with the original tokenizer the trainer will look for {CHAT_END}."
    assert notice in chat_model.command("build").said
    assert notice in chat_model.command("export", "datatrove", "--out", "out").said
    for folder in chat_model.root / "out", chat_model.out / "exports/megatron":
        config = json.loads((folder / "tokenizer_config.json").read_text())
        assert (config["eos_token"], config["chat_template"]) == (MARK, "{{ 1 }}")


def test_conversations_in_parquet_keep_the_models_own_end_token(chat_model, cli):
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    chat_model.configure(f'[tokenizer]\nload = "model"\nchat_template = "{template}"\n')
    chat_model.write({"chat.jsonl": json.dumps({"prompt": "Hi", "completion": "Yo"})}).build()
    for corpora, end in (["chat"], CHAT_END), (["a", "chat"], CHAT_END), (["a"], MARK):
        said = cli("export", "parquet", *corpora, "--out", "out")
        assert json.loads((chat_model.root / "out/tokenizer_config.json").read_text())["eos_token"] == end
        assert ("Documents end with" in said) == (end == MARK)


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_folders_tokenizer_encodes_to_the_exported_ids(tmp_path, export, adaptive):
    file = write_file(tmp_path / "a.h5", ["Año"], adaptive=adaptive)
    export("megatron", file)
    tokenizer = tok_assets.load_tokenizer(tmp_path / "out")
    assert (tokenizer.encode("Año").tolist(), tokenizer.separator) == (file[0].tolist(), file.separator)
    assert ("The ids are ranks" in export.said) == adaptive


def test_a_users_tokenizer_files_stay(tmp_path, export):
    file, out = write_file(tmp_path / "a.h5", ["one"]), tmp_path / "out"
    out.mkdir()
    (out / "tokenizer.json").write_text("copied in")
    export("megatron", file)
    (out / "tokenizer_config.json").write_text("edited")
    export("megatron", write_file(tmp_path / "a.h5", ["two"]))
    assert [(out / name).read_text() for name in ("tokenizer.json", "tokenizer_config.json")] == ["copied in", "edited"]
    assert len(export.report.notices) == 2
    assert "tokenizer.json is yours" in export.said


def test_a_managed_export_follows_the_tokenizers_config_and_its_own_folder(chat_model, tmp_path_factory):
    chat_model.configure('[tokenizer]\nload = "model"\n[export]\nformats = ["datatrove"]\n').build()
    (chat_model.root / "model/tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ 2 }}"}))
    chat_model.build()
    assert "{{ 2 }}" in (chat_model.out / "exports/datatrove/tokenizer_config.json").read_text()

    moved = Project(shutil.copytree(chat_model.root, tmp_path_factory.mktemp("moved"), dirs_exist_ok=True))
    moved.configure((chat_model.root / "tok-assets.toml").read_text()).refresh()
    folder = moved.out.resolve() / "exports/datatrove"
    assert (folder / "train/train.ds.metadata").read_text().startswith(f"{folder}|2")
