"""Files of format 1 open, whole, in every release. Never make these fixtures anew."""

import dataclasses
import itertools
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import MARK, jsonl

import tok_assets
from tok_assets.graph.table import new_run
from tok_assets.settings import load_settings
from tok_assets.tokenizer.settings import TokenizerSettings

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
TEXTS = ["The kettle sang. The kettle sang again.", "Señor Núñez pagó 5 €.", f"雨が降る。 {MARK}"]


@pytest.mark.parametrize("asset", ["tokens", "adaptive"])
def test_the_reader_opens_them(asset):
    file = tok_assets.open(FIXTURES / asset / "tiny.h5")
    assert [file.text(number) for number in range(len(file))] == TEXTS


def test_the_tokenizer_and_rank_map_can_be_pinned_and_give_the_same_arrays(project):
    project.configure(f'[tokenizer]\nload = "{FIXTURES}/tokenizer.json"\n[adaptive]\nload = "{FIXTURES}/rank_map.h5"')
    project.write({"tiny.jsonl": jsonl(*TEXTS)}).build()
    for path in ("tokens/tiny.h5", "counts/tiny.h5", "rank_map.h5", "adaptive/tiny.h5"):
        with h5py.File(FIXTURES / path) as old:
            new = project.read(path)
            assert all(np.array_equal(old[name], new[name]) for name in old.keys() - {"parts"})
            assert old.attrs["vocabulary"] == new["vocabulary"]


def test_a_later_format_is_refused_and_not_overwritten(project):
    project.write({"a.txt": "text"}).build()
    with h5py.File(project.out / "tokens/a.h5", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(tok_assets.UserError, match="Upgrade tok-assets"):
        project.build()
    assert project.read("tokens/a.h5")["format_version"] == 3


@pytest.fixture
def released(project):
    """A whole project as the first release left it, with the state of a Loader that read it."""
    shutil.copytree(FIXTURES.with_name("project-1"), project.root, dirs_exist_ok=True)
    return project


def test_its_build_folder_opens_and_a_refresh_keeps_its_ids_and_the_state_resumes(released):
    files = {path: path.read_bytes() for path in released.out.glob("**/*") if path.suffix in (".h5", ".bin", ".idx")}
    assert "wiki, document 1: train.jsonl:2" in released.command("show", "wiki", "1").stdout
    released.command("refresh")
    assert {path: path.read_bytes() for path in files} == files and not (released.out / "history").exists()
    assert "stale" not in released.command("status").stdout
    assert "export_megatron: verified" in released.command("verify").stdout

    saved = json.loads((released.root / "loader.json").read_text())
    paths = [released.out / f"adaptive/{name}.h5" for name in ("letter", "wiki")]
    loader = tok_assets.Loader(paths, 16, 2, weights=[1, 2], seed=3)
    loader.load_state_dict(saved["state"])
    assert [batch.inputs.tolist() for batch in itertools.islice(loader, 3)] == saved["next_inputs"]


def test_a_refresh_after_an_edit_reuses_its_tokenizer_and_rank_map(released):
    before = released.ids("wiki", "adaptive")
    assert not released.write({"wiki/train2.jsonl": jsonl("One more.")}).refresh().failures
    assert released.ids("wiki", "adaptive")[:-1] == before and not list(released.out.glob("corpus/*/*.pack"))


def test_a_new_setting_with_a_default_leaves_the_tokenizer_current(released):
    @dataclasses.dataclass(frozen=True)
    class Later(TokenizerSettings):
        new_key: int = 7

    settings = load_settings(released.root / "tok-assets.toml")
    for value, is_kept in (7, True), (8, False):
        later = dataclasses.replace(settings, tokenizer=Later(**vars(settings.tokenizer), new_key=value))
        with new_run(later) as run:
            assert (run.stages["tokenizer"].why_not_kept(run, run.stored("tokenizer")) is None) == is_kept
