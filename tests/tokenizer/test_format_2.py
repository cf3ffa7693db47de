"""Files in format 2.0, which only tokenizers 1.x writes and opens."""

import json

import pytest
import tokenizers
from hub_tokenizers import BERT, ROBERTA, SMOLLM2, T5, folder_of, from_hub, sample_texts
from support import byte_tokenizer
from test_tokenizer_loading import OLD_LIBRARY, ids_of, load, same, with_added  # noqa: F401
from training.training_files import run_peer

from tok_assets import UserError, load_tokenizer


@pytest.mark.parametrize("name", [ROBERTA, SMOLLM2, BERT, T5])
def test_format_2_is_saved_as_format_1(tmp_path, name):
    tokenizers.Tokenizer.from_file(str(folder_of(name) / "tokenizer.json")).save(str(tmp_path / "new.json"))
    assert json.loads((tmp_path / "new.json").read_bytes())["version"] == "2.0"
    tokenizer = load_tokenizer(tmp_path / "new.json")
    assert same(tokenizer, from_hub(name))
    tokenizer.save(tmp_path / "old.json")
    assert run_peer(OLD_LIBRARY, tmp_path / "old.json", json.dumps(sample_texts())) == ids_of(tokenizer)


def as_format_2(spec):
    return json.loads(tokenizers.Tokenizer.from_str(json.dumps(spec)).to_str())


def test_format_2_names_its_end_token(load):  # noqa: F811
    assert load(as_format_2(with_added("<stop>", 257)) | {"role_to_token": {"eos_token": "<stop>"}}).separator == 257


@pytest.mark.parametrize("pattern", [r"\d{1,3}+|\D+", r"\s+$", r"^a", r"\w+"])
def test_format_2_is_refused_if_format_1_reads_its_pattern_otherwise(load, pattern):  # noqa: F811
    spec = as_format_2(byte_tokenizer())
    spec["pre_tokenizer"]["pattern"]["Regex"] = {"pattern": pattern, "syntax": "fancy_regex"}
    with pytest.raises(UserError, match="has no equal in format 1"):
        load(spec)
    spec["pre_tokenizer"]["pattern"]["Regex"]["syntax"] = "oniguruma"
    assert load(spec).separator == 256
