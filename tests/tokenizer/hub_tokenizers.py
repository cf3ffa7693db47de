"""Six tokenizers from the hub, which between them have every kind of model and template."""

import functools
import os
from pathlib import Path

import pytest
from support import SAMPLE

import tok_assets

GPT2, ROBERTA, SMOLLM2, BERT, XLMR, T5 = NAMES = (
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
)


@functools.cache
def folder_of(name):
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, "tokenizer.json")).parent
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
