"""splintr gives the reference's ids, or is not used."""

import functools
import json

import numpy as np
import pytest
from hub_tokenizers import BERT, T5, XLMR, from_hub, sample_texts
from look_alikes import assert_exact, encoder_of, metaspace, random_texts, sweep

from tok_assets.runtime.tokenizers_library import IS_1X
from tok_assets.tokenizer.lanes.splintr_lane import UNIGRAM_FAMILIES, SplintrLane
from tok_assets.tokenizer.spec import special_token

HARD = [
    *random_texts(0, 1500 if IS_1X else 300),
    *("-" * length for length in range(70)),  # Several ways to divide these have the same score.
    *(letter * length for letter in "a0é" for length in (7, 8, 99, 100, 101)),
    *("a<unk>b", "\uff1cunk\uff1e", "<u\x01nk>", "</s> [UNK] [SEP] ##ing", "☃☃ a☃b", "ΟΔΟΣ.Σ İ"),
]
# With a token for nearly every character, the ids show what the normalizer made of it.
CHARACTERS = [chr(point) for point in range(0xA1, 0x20000) if point % 7 and not 0x3400 <= point < 0xF900]


@functools.cache
def published(name):
    return from_hub(name).json


def unigram(family=0, *, before=(), rich=False):
    spec, (normalizers, steps) = json.loads(published(T5)), UNIGRAM_FAMILIES[family]
    spec["normalizer"] = {"type": "Sequence", "normalizers": [*before, spec["normalizer"], *normalizers]}
    steps = [{"type": step} if step == "WhitespaceSplit" else metaspace(step, True)["pre_tokenizer"] for step in steps]
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps} if len(steps) > 1 else steps[0]
    known = {piece for piece, _ in spec["model"]["vocab"]}
    spec["model"]["vocab"] += [[each, -12.0] for each in CHARACTERS if rich and each not in known and each != "\uffff"]
    return spec


def word_piece(*, rich=False, **normalizer):
    spec = json.loads(published(BERT))
    spec["normalizer"] |= normalizer
    vocab = spec["model"]["vocab"]
    for token in (prefix + each for each in CHARACTERS * rich for prefix in ("", "##")):
        vocab.setdefault(token, len(vocab))
    return spec


def probe(c):
    return f"A{c}b {c}\u0301 \xa0{c} a\u0345{c}\u0334 "


LOWERCASE = [{"type": "Lowercase"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: word_piece(rich=True),
        lambda: unigram(0, rich=True),
        lambda: word_piece(rich=True, lowercase=False),
        lambda: unigram(3, rich=True, before=LOWERCASE),
        lambda: unigram(4, rich=True),
    ][: None if IS_1X else 2],
)
def test_every_code_point_has_the_references_ids(make):
    assert 0 < sweep(make(), probe) < 200


@pytest.mark.parametrize("family", range(len(UNIGRAM_FAMILIES)))
@pytest.mark.parametrize("before", [(), LOWERCASE])
def test_hard_texts_with_unigram(family, before):
    assert 3 <= assert_exact(encoder_of(unigram(family, before=before)), HARD) < len(HARD) / 5


@pytest.mark.parametrize(
    "normalizer",
    [
        {},
        {"strip_accents": False},
        {"lowercase": False, "strip_accents": True},
        {"handle_chinese_chars": False},
        {"clean_text": False},
    ],
)
def test_hard_texts_with_word_piece(normalizer):
    spec = word_piece(**normalizer)
    spec["model"]["max_input_chars_per_word"] = 7 if normalizer else 100
    assert assert_exact(encoder_of(spec), HARD) < len(HARD) / 5


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, T5, XLMR])
def test_published_tokenizers_take_the_lane_for_long_documents_too(name, shrink):
    encoder, texts = encoder_of(from_hub(name)), sample_texts()
    encoder._reference = from_hub(name).encoder.reference
    assert isinstance(encoder.lane, SplintrLane) and assert_exact(encoder, texts) == 0
    shrink()
    pieces, (whole,) = (
        list(encoder.encode_in_pieces("".join(texts).encode())),
        encoder.reference.encode(["".join(texts)]),
    )
    assert len(pieces) > 9 and np.array_equal(np.concatenate(pieces), whole)


def test_a_special_token_outside_the_model():
    spec = unigram()
    spec["added_tokens"].append(special_token("<new>", len(spec["model"]["vocab"])))
    assert assert_exact(encoder_of(spec), ["a <new>", "<unk>", "b"]) == 1


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (unigram, lambda spec: spec.update(normalizer=None)),
        (unigram, lambda spec: spec["normalizer"]["normalizers"].append({"type": "NFD"})),
        (unigram, lambda spec: spec.update(metaspace("first", True))),
        (unigram, lambda spec: spec["model"].update(unk_id=3)),
        (unigram, lambda spec: spec["model"]["vocab"].append(["a", -1.0])),
        (unigram, lambda spec: spec["added_tokens"][-1].update(special=False)),
        (word_piece, lambda spec: spec.update(pre_tokenizer={"type": "Whitespace"})),
        (word_piece, lambda spec: spec["model"].update(continuing_subword_prefix="@@")),
    ],
)
def test_other_tokenizers_are_kept_out(make, change):
    change(spec := make())
    assert encoder_of(spec).lane is None


def test_parsing_special_tokens_needs_the_reference():
    assert encoder_of(from_hub(BERT), parses_special=True).lane is None
