"""Files of format 1 open, whole, in every release. Never make these fixtures anew."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from support import MARK, jsonl

import tok_assets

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
        file.attrs["format_version"] = 2
    with pytest.raises(tok_assets.UserError, match="Upgrade tok-assets"):
        project.build()
    assert project.read("tokens/a.h5")["format_version"] == 2
