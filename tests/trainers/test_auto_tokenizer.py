"""What transformers makes of the tokenizer files that we write."""

import json

import numpy as np
import pytest
from support import MARK, prose
from tokenizer.hub_tokenizers import BERT, GPT2, ROBERTA, SMOLLM2, T5, folder_of, from_hub, sample_texts
from transformers import AutoTokenizer

from tok_assets import load_tokenizer, train_tokenizer
from tok_assets.tokenizer.auto_tokenizer import tokenizer_files

CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]
END_START_PAD = {
    GPT2: (MARK, None, None),
    ROBERTA: ("</s>", "<s>", "<pad>"),
    SMOLLM2: (MARK, None, "<|im_end|>"),
    BERT: ("[SEP]", "[CLS]", "[PAD]"),
    T5: ("</s>", None, "<pad>"),
}


def opened(folder, tokenizer, ranks=None):
    separator, bos = tokenizer.separator, tokenizer.facts.bos
    if ranks is not None:
        separator, bos = int(ranks[separator]), int(ranks[bos]) if bos >= 0 else -1
    files = tokenizer_files(tokenizer.json, separator, bos, rank_of_id=ranks, config=tokenizer.facts.config)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", END_START_PAD)
def test_plain_and_adaptive_ids_with_the_right_tokens(tmp_path, name):
    tokenizer, texts = from_hub(name), sample_texts()
    plain = opened(tmp_path, tokenizer)
    assert (plain.eos_token, plain.bos_token, plain.pad_token) == END_START_PAD[name]
    assert (len(plain), plain.eos_token_id) == (tokenizer.vocab_size, tokenizer.separator)
    assert plain(texts, add_special_tokens=False).input_ids == [tokenizer.encode(text).tolist() for text in texts]

    ranks = np.random.default_rng(0).permutation(tokenizer.vocab_size)
    adaptive = opened(tmp_path, tokenizer, ranks)
    assert adaptive(texts).input_ids == [ranks[ids].tolist() for ids in plain(texts).input_ids]
    assert adaptive.get_vocab() == {token: ranks[token_id] for token, token_id in plain.get_vocab().items()}
    assert load_tokenizer(tmp_path / "tokenizer.json").facts.opening == ranks[tokenizer.facts.opening].tolist()


def test_a_tokens_file_alone_names_the_usual_tokens():
    tokenizer = from_hub(ROBERTA)
    assert tokenizer_files(tokenizer.json, 2, 0) == {
        "tokenizer.json": tokenizer.json,
        "tokenizer_config.json": tokenizer.config,
    }


@pytest.mark.parametrize(
    "options",
    [
        {"lowercase": True, "add_prefix_space": True, "add_prefix_new_line": True},
        {"sort_by_frequency": True, "bos_token": "<b>", "pad_token": "<p>", "pattern": "o200k"},
        {"add_special_tokens": ["<b>", "<e>"], "bos": "<b>", "separator": "<e>"},
    ],
)
def test_a_trained_tokenizer(tmp_path, options):
    tokenizer = train_tokenizer(prose(100), vocab_size=500, **options)
    auto, has_start = opened(tmp_path, tokenizer), tokenizer.facts.bos >= 0
    assert auto(sample_texts()).input_ids == [
        tokenizer.encode(text, start=has_start).tolist() for text in sample_texts()
    ]
    assert (auto.eos_token_id, auto.pad_token) == (tokenizer.separator, options.get("pad_token"))


@pytest.mark.parametrize("in_its_own_file", [False, True])
def test_a_chat_template_still_ends_turns_with_its_own_token(tmp_path, in_its_own_file):
    (source := tmp_path / "source").mkdir()
    (source / "tokenizer.json").write_bytes((folder_of(SMOLLM2) / "tokenizer.json").read_bytes())
    chat = "{% for turn in messages %}{{ bos_token + turn.content + eos_token }}{% endfor %}"
    config = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    if in_its_own_file:
        (source / "chat_template.jinja").write_text(chat)
    else:
        config["chat_template"] = [{"name": "default", "template": chat}]
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = load_tokenizer(source)
    auto = opened(tmp_path, tokenizer)
    assert (auto.eos_token, tokenizer.facts.declared_end) == (MARK, "<|im_end|>")
    assert auto.apply_chat_template(CHAT, tokenize=False) == "<|im_start|>Hello<|im_end|><|im_start|>Good day<|im_end|>"
