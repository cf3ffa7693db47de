"""What needs tokenizers 1.x: comparing its ids with those of 0.23, and files in format 2.0."""

import json

import pytest
import tokenizers
from hub_tokenizers import (
    BERT,
    NAMES,
    ROBERTA,
    SMOLLM2,
    T5,
    folder_of,
    from_hub,
    ids_of,
    same,
    sample_texts,
    with_added,
)
from support import byte_tokenizer
from training.training_files import run_peer

from tok_assets import UserError, load_tokenizer

OLD_LIBRARY = """
import json, sys, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
tokenizer.no_truncation()
print(json.dumps([tokenizer.encode(text, add_special_tokens=False).ids for text in json.loads(sys.argv[2])]))
"""


@pytest.mark.parametrize("name", NAMES)
def test_ids_are_those_of_tokenizers_0_23(name):
    assert ids_of(from_hub(name)) == run_peer(
        OLD_LIBRARY, folder_of(name) / "tokenizer.json", json.dumps(sample_texts())
    )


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


def test_format_2_names_its_end_token(load):
    assert load(as_format_2(with_added("<stop>", 257)) | {"role_to_token": {"eos_token": "<stop>"}}).separator == 257


@pytest.mark.parametrize("pattern", [r"\d{1,3}+|\D+", r"\s+$", r"^a", r"\w+"])
def test_format_2_is_refused_if_format_1_reads_its_pattern_otherwise(load, pattern):
    spec = as_format_2(byte_tokenizer())
    spec["pre_tokenizer"]["pattern"]["Regex"] = {"pattern": pattern, "syntax": "fancy_regex"}
    with pytest.raises(UserError, match="has no equal in format 1"):
        load(spec)
    spec["pre_tokenizer"]["pattern"]["Regex"]["syntax"] = "oniguruma"
    assert load(spec).separator == 256
