"""Training against tokenizers 0.23's trainer, and Mistral's files against mistral-common."""

import json
from pathlib import Path

import mistral_common
import pytest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from support import MARK, SAMPLE
from tokenizer.hub_tokenizers import hard_texts, sample_texts
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tok_assets import load_tokenizer, train_tokenizer
from tok_assets.tokenizer import train

NOVEL = [path.read_text("utf-8") for path in sorted((SAMPLE / "novel").iterdir())[:10]]
TEXTS = [*NOVEL, *sample_texts(), *filter(str.strip, hard_texts()), *[f"A{MARK}B"] * 50]


@pytest.mark.filterwarnings("ignore:The training text is too small")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_frequency": 20, "lowercase": True, "add_prefix_space": True, "add_prefix_new_line": True},
        {"pattern": "cl100k"},
        {"pattern": "o200k", "lowercase": True},
        {"pattern": r"\p{N}{1,2}+|[^\n\p{N}]{1,12}|\n"},
    ],
)
def test_merges_are_those_of_tokenizers_0_23(monkeypatch, options):
    monkeypatch.setattr(train, "PIECE_BYTES", 500)
    ours = train_tokenizer(iter(TEXTS), vocab_size=2000, **options).json.decode()
    theirs, steps = Tokenizer(models.BPE()), Tokenizer.from_str(ours)
    theirs.normalizer, theirs.pre_tokenizer = steps.normalizer, steps.pre_tokenizer
    same = {"min_frequency": options.get("min_frequency", 2), "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    theirs.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=1999, show_progress=False, **same))
    assert json.loads(ours)["model"]["merges"] == [*map(" ".join, json.loads(theirs.to_str())["model"]["merges"])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7", "tekken_240911.json"]
)
def test_mistrals_files_give_the_ids_of_mistral_common(name):
    path = Path(mistral_common.__file__).parent / "data" / name
    ours, theirs = load_tokenizer(path), MistralTokenizer.from_file(path).instruct_tokenizer.tokenizer
    for text in (*sample_texts(), *hard_texts()):
        assert ours.encode(text, start=True, end=True).tolist() == theirs.encode(text, bos=True, eos=True), text
    assert ours.vocab_size == theirs.n_words
    assert [ours.id_to_token(n) for n in range(1000)] == [theirs.id_to_piece(n) for n in range(1000)]
