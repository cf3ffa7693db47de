"""Small look-alikes of the tokenizers on the fast lane, with the published files' steps, and ways to test a lane."""

import copy
import itertools
import random
import sys

import numpy as np
from support import MARK

from tok_assets.runtime.tokenizers_library import IS_1X
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.describe import describe
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.lanes import byte_level as families
from tok_assets.tokenizer.loss import BYTE_TOKENS
from tok_assets.tokenizer.settings import TokenizerSettings
from tok_assets.tokenizer.spec import BYTE_LETTERS, BYTE_LEVEL, new_spec, special_token, template


def splitting(*patterns, behavior="Isolated", invert=False):
    steps = [{"type": "Split", "pattern": {"Regex": each}, "behavior": behavior, "invert": invert} for each in patterns]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, BYTE_LEVEL | {"use_regex": False}]}}


def metaspace(scheme, split=False):
    return {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}}


NFC = {"normalizer": {"type": "NFC"}}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
BYTE_LEVEL_STEPS = {
    "gpt2": {"pre_tokenizer": BYTE_LEVEL},
    "roberta": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}},
    "pythia": {"pre_tokenizer": BYTE_LEVEL} | NFC,
    "llama3": splitting(families.LLAMA3),
    "phi4": splitting(families.LLAMA3, behavior="Removed", invert=True),
    "qwen2": splitting(families.QWEN2) | NFC,
    "qwen35": splitting(families.QWEN35) | NFC,
    "gpt-oss": splitting(families.GPT_OSS),
    "tekken": splitting(families.TEKKEN),
    "deepseek": splitting(*families.DEEPSEEK) | {"normalizer": {"type": "Sequence", "normalizers": []}},
    "cl100k": splitting(families.CL100K),
    "gpt4": splitting(families.LLAMA3.replace(r"\s*[\r\n]+", r"\s*[\r\n]")),
}
SENTENCEPIECE_STEPS = {
    "llama2": {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]}},
    "mistral": metaspace("first"),
    "always": metaspace("always", split=True),
    "never": metaspace("never"),
    "mistral-v3": {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]},
        "pre_tokenizer": splitting(r"\[edge\]|<t>")["pre_tokenizer"]["pretokenizers"][0],
    },
    "gemma": {
        "normalizer": REPLACE,
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
    },
}
STEPS = BYTE_LEVEL_STEPS | SENTENCEPIECE_STEPS

BITS = [
    *("a", "b", "ab", "the", "The", "THE", "É", "é", "e\u0301", "\u0301", "\u0338", "ǅ", "ª", "ſ", "\u212a", "\u037e"),
    *("'", "'s", "'S", "'ll", "'LL", "'re", "’", "1", "23", "2048", "²", "٤", "雨", "が", "カ", "。", "한", "कि", "🌧"),
    *(" ", " ", " ", "  ", "     ", "\n", "\n", "\r", "\r\n", "\t", "\x0b", "\x1c", "\x85", "\xa0", "\u2000", "\u3000"),
    *(".", ",", "!", "?", "(", '"', ")", "/", "<", ">", "> </", "_", "€", "\0", "\u200d", "▁", "▁▁", "<0x41>"),
]
RARE_BITS = [MARK, "<s>", "<think>", "<t>", "[edge]", "\uffff", "\u088f"]


def spec_of(family, merges=(), letters="", **model):
    """A BPE with every byte, these letters, and what these merges make."""
    is_byte_level = family in BYTE_LEVEL_STEPS
    tokens = [*(BYTE_LETTERS.values() if is_byte_level else [*BYTE_TOKENS, "▁"]), *letters, *map("".join, merges)]
    vocab = {token: at for at, token in enumerate(dict.fromkeys([*tokens, MARK, "<s>"]))}
    model = {"type": "BPE", "vocab": vocab, "merges": [*map(list, merges)], "byte_fallback": not is_byte_level, **model}
    return new_spec(model, [MARK, "<s>"], **copy.deepcopy(STEPS[family]))


def add_token(spec, content, **flags):
    vocab = spec["model"]["vocab"]
    token_id = vocab.get(content, max(len(vocab), *(token["id"] + 1 for token in spec["added_tokens"])))
    spec["added_tokens"].append(special_token(content, token_id) | {"special": False} | flags)


def random_spec(family, seed):
    """Its merges join pieces of `random_texts` without regard to words, so the ids show where each word ends."""
    generator = random.Random(seed)
    text = "".join(random_texts(seed, 60)).replace("<0x41>", "41>")
    if family in BYTE_LEVEL_STEPS:
        symbols = [BYTE_LETTERS[byte] for byte in text.encode()]
    else:
        symbols = [
            letter
            for letter in text.replace(" ", "▁")
            if letter not in "\n雨🌧" + "\uffff" * (seed != 2) + "\t0123" * (seed % 3)
        ]
    letters, merges = sorted(set(symbols)), {}
    for _ in range(3):
        joined = []
        for left, right in zip(symbols[::2], symbols[1::2], strict=False):
            # SentencePiece keeps words apart, but for a few of Gemma's tokens.
            if "▁" in (left + right).lstrip("▁") and seed % 4 and (left, right) != (">", "▁"):
                joined += [left, right]
            else:
                merges[left, right] = None
                joined += [left + right] if generator.random() < 0.8 else [left, right]
        symbols = joined
    spec = spec_of(family, merges, letters, ignore_merges=family in (*BYTE_LEVEL_STEPS, "mistral-v3") and seed % 2 == 1)
    if seed % 3 == 0:
        generator.shuffle(spec["model"]["merges"])
    if seed % 2:
        start = spec["model"]["vocab"]["<s>"]
        spec["post_processor"] = template([start, "A"], [start, "A", start, "B"], {start: "<s>"})
    if seed % 4 > 1 and family != "roberta":
        add_token(spec, "<think>")
        add_token(spec, "[edge]", lstrip=True, rstrip=True)
        for run in ("   ", "  ") if family in BYTE_LEVEL_STEPS else ("\n\n", "▁▁"):
            add_token(spec, run, normalized=family in BYTE_LEVEL_STEPS or seed % 4 == 3)
    return spec


def random_texts(seed, n_texts):
    """gigatoken scans 64 bytes at a time, so some texts are longer than that, and some are all ASCII."""
    generator = random.Random(seed)
    in_ascii = [bit for bit in BITS if bit.isascii()]
    choices = itertools.cycle([BITS, in_ascii, BITS + RARE_BITS, in_ascii * 9 + BITS])
    return [
        "".join(generator.choices(next(choices), k=generator.choice([0, 1, 2, 5, 30, 120]))) for _ in range(n_texts)
    ]


def encoder_of(spec, **options):
    """An encoder that takes its lane from the first byte on."""
    tokenizer = describe(spec, TokenizerSettings(), "look-alike") if isinstance(spec, dict) else spec
    encoder = Encoder(tokenizer.json, tokenizer.facts, **options)
    encoder.expect(1 << 60)
    return encoder


def assert_exact(encoder, texts):
    """Returns how many of the texts the lane left to the reference."""
    joined = Texts.of([text.encode() for text in texts])
    tokens, docs = encoder.encode_batch(joined)
    for text, found, ids in zip(texts, np.split(tokens, docs[1:]), encoder.reference.encode(texts), strict=True):
        assert found.tolist() == [*encoder.facts.opening, *ids.tolist()], ascii(text)
    return len(encoder.lane.encode_batch(joined)[1])


def sweep(spec, probe):
    """Compare every code point in the contexts that `probe` makes. Returns how many runs of 64 were declined.

    tokenizers 0.x is so slow that it gets the first two planes only.
    """
    encoder, n_declined = encoder_of(spec), 0
    for plane in range(0, sys.maxunicode if IS_1X else 2 << 16, 1 << 16):
        runs = ([chr(point) for point in range(first, first + 64)] for first in range(plane, plane + (1 << 16), 64))
        runs = (run for run in runs if not "\ud800" <= run[0] < "\ue000")
        if plane >> 16 not in (0, 1, 2, 3, 14):  # These planes hold no characters, so one context will do.
            texts = ["a" + "a".join(run) for run in runs]
        else:
            texts = ["".join(probe(each) for each in run if each != "\uffff") for run in runs]
        encoded, doubtful = encoder.lane.encode_batch(Texts.of([text.encode() for text in texts]))
        n_declined += len(doubtful)
        pairs = zip(np.split(encoded.tokens, encoded.docs[1:]), encoder.reference.encode(texts), strict=True)
        for number, (found, expected) in enumerate(pairs):
            assert np.array_equal(found[1:], expected) or number in doubtful, ascii(texts[number][:40])
    return n_declined
