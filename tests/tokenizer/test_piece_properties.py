"""A document that is cut into pieces gives the ids of the whole."""

from unittest.mock import patch

import numpy as np
import pytest
from hub_tokenizers import BERT, GPT2, NAMES, T5, from_hub
from hypothesis import given, settings
from hypothesis import strategies as st

from tok_assets.tokenizer import encoder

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


@pytest.mark.parametrize(("name", "options"), TOKENIZERS)
@settings(max_examples=20)
@given(bits=TEXTS, piece_bytes=st.integers(1, 40))
def test_pieces_give_the_ids_of_the_whole(name, options, bits, piece_bytes):
    text, engine = f"It is {''.join(bits)}" + " and so on" * 6, from_hub(name, **options).encoder
    with patch.object(encoder, "PIECE_BYTES", piece_bytes):
        pieces = list(engine.encode_in_pieces(text.encode()))
    assert len(pieces) > 1
    assert np.concatenate(pieces).tolist() == engine.reference.encode([text])[0].tolist()
