"""Tokenizers from the hub that have every kind of model and template, and helpers to compare tokenizers."""

import functools
import json
import os
import random
from pathlib import Path

import pytest
from support import SAMPLE, byte_tokenizer

import tok_assets
from tok_assets.tokenizer.spec import special_token

GPT2, ROBERTA, SMOLLM2, BERT, XLMR, T5 = NAMES = (
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
)
LLAMA3 = "HuggingFaceTB/SmolLM3-3B"  # It has Llama 3's vocabulary, and is too large to use in every test.


@functools.cache
def folder_of(name, file="tokenizer.json"):
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file)).parent
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
        pytest.skip(f"the hub is out of reach, and {name} is not in its cache")


@functools.cache
def from_hub(name, **options):
    folder_of(name)
    return tok_assets.load_tokenizer(name, **options)


def sample_texts():
    """Prose in two languages, and text that is hard on a tokenizer."""
    novel = [path.read_text("utf-8") for path in sorted((SAMPLE / "novel").iterdir())]
    spanish = (SAMPLE / "spanish" / "quijote.csv").read_text("utf-8")[:5000]
    return [novel[0], spanish, "It's  2,048 km\n\n\tto ΟΔΟΣ İzmir. ", " 雨が降る。 🌧 ﬁn", "\nA", "def f():\r\n    pass"]


def hard_texts(n_texts=300):
    """Random rows of what formats tend to treat differently: spaces, digits, and the spellings of tokens."""
    bits = [" ", " ", "  ", " " * 17, "\n", "\r\n", "\t", "a", "the", "Night", "'s", "'LL", "2020", "7", ".", "/", "é"]
    bits += [
        "雨",
        "🌧",
        "ﬁ",
        "\xa0",
        "<s>",
        "</s>",
        "<unk>",
        "<0x41>",
        "<ctl>",
        "[X]",
        "[REF]",
        "[INST]",
        "<|endoftext|>",
    ]
    generator = random.Random(0)
    return ["".join(generator.choices(bits, k=generator.randint(1, 12))) for _ in range(n_texts)]


def ids_of(tokenizer):
    return [tokenizer.encode(text).tolist() for text in sample_texts()]


def spec_of(name):
    return json.loads((folder_of(name) / "tokenizer.json").read_bytes())


def same(one, other):
    return (ids_of(one), one.facts.opening) == (ids_of(other), other.facts.opening)


def with_added(token, token_id, **flags):
    spec = byte_tokenizer()
    spec["added_tokens"].append(special_token(token, token_id) | flags)
    return spec
