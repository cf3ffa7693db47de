"""A document that is cut into pieces gives the ids of the whole."""

from itertools import chain
from unittest.mock import patch

import numpy as np
import pytest
from hub_tokenizers import BERT, GPT2, NAMES, SMOLLM2, T5, from_hub
from hypothesis import given, settings
from hypothesis import strategies as st
from support import byte_tokenizer

from tok_assets.errors import UserError
from tok_assets.tokenizer import encoder, pieces
from tok_assets.tokenizer.describe import describe
from tok_assets.tokenizer.settings import TokenizerSettings

BITS = [
    *("the", " the", " King", "'s", "'ll", " ΟΔΟΣ", " İ", "é", "e\u0301", " ﬁn", "ǅ", "ª", "x" * 70, "2048", "²", "_"),
    *("雨", "が降る", "です", "。", "，", "、", "！", "？", " 한국어", " हिन्दी", " ภาษา", " عربي", "𐐀", "🌧", "\u200d"),
    *(" ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\xa0", "\u3000", "\0", ".", "</s>", "[SEP]", "<|endoftext|>", "▁"),
]
TEXTS = st.lists(st.sampled_from(BITS) | st.sampled_from(BITS) | st.text(max_size=2), min_size=20, max_size=150)
TOKENIZERS = [
    *((name, {}) for name in NAMES),
    (GPT2, {"lowercase": True, "add_prefix_space": True, "add_prefix_new_line": True}),
    (GPT2, {"add_prefix_space": True}),
    (BERT, {"lowercase": False, "add_prefix_new_line": True}),
    (T5, {"lowercase": True, "add_prefix_new_line": True}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), TOKENIZERS)
@settings(max_examples=10)
@given(bits=TEXTS, piece_bytes=st.integers(1, 40))
def test_pieces_give_the_ids_of_the_whole(name, options, bits, piece_bytes):
    text, engine = f"It is {''.join(bits)}" + " and so on" * 6, from_hub(name, **options).encoder
    with patch.object(encoder, "PIECE_BYTES", piece_bytes):
        pieces = list(engine.encode_in_pieces(text.encode()))
    assert len(pieces) > 1
    assert np.concatenate(pieces).tolist() == engine.reference.encode([text])[0].tolist()


def test_no_cut_is_made_where_a_token_spans_the_space(shrink):
    shrink(4)
    spec = byte_tokenizer()
    spec["pre_tokenizer"]["use_regex"] = False
    spec["model"] |= {"vocab": spec["model"]["vocab"] | {"fĠ": 257}, "merges": ["f Ġ"]}
    pieces = list(describe(spec, TokenizerSettings(), "phrases").encoder.encode_in_pieces(b"half of all of it"))
    assert [piece.tolist() for piece in pieces] == [[*b"hal", 257, *b"o", 257, *b"all"], [*b" o", 257, *b"it"]]


@pytest.mark.parametrize("name", [GPT2, SMOLLM2, BERT, T5])
@pytest.mark.parametrize("line", ["{}\n", "{}.5,-7,\r\n", "[{}, 1e-05]\n", "{}\t", "{},"])
def test_numbers_can_be_cut(name, line, shrink, monkeypatch):
    shrink(64)
    monkeypatch.setattr(pieces, "MAX_UNCUT_BYTES", 200)
    monkeypatch.setattr(pieces, "_FIRST_WINDOW_BYTES", 16)
    text, engine = "".join(line.format(7**power) for power in range(50)).encode(), from_hub(name).encoder
    sections = (
        engine.encode_stretch(lambda start, stop: text[start:stop], len(text), at, at + 150)
        for at in range(0, len(text), 150)
    )
    if name == T5 and line == "{},":  # To a Unigram model, this is all one word.
        with pytest.raises(UserError, match="no safe place"):
            list(chain.from_iterable(sections))
    else:
        found = list(chain.from_iterable(sections))
        assert len(found) > 9 and np.concatenate(found).tolist() == engine.reference.encode([text.decode()])[0].tolist()


def test_a_section_ends_after_a_letter_if_one_is_in_reach():
    text = b"1 " * 5000 + b"ab cd"
    assert pieces.Cutter(lambda start, stop: text[start:stop], len(text), lambda *_: True, bool).border(9) == 10_002
