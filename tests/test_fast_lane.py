"""gigatoken gives the reference's ids, or is not used."""

import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MARK, byte_tokenizer, prose

import tok_assets
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer import fast_lane
from tok_assets.tokenizer.describe import describe
from tok_assets.tokenizer.fast_lane import FastLane, is_allowed
from tok_assets.tokenizer.settings import TokenizerSettings
from tok_assets.tokenizer.spec import BYTE_LETTERS, byte_level_bpe, parse_spec, special_token, template


def lane_of(tokenizer):
    spec = parse_spec(tokenizer.json)
    assert is_allowed(spec)
    return FastLane(spec, tokenizer.facts)


def by_reference(tokenizer, texts):
    return np.concatenate(
        [part for ids in tokenizer.encoder.reference.encode(texts) for part in (tokenizer.facts.opening, ids)]
    )


def test_every_code_point_has_equal_ids_or_goes_to_the_reference():
    # Each probe merges with any byte after it, unless a word ends there. So the ids show each character's class.
    merges = [[BYTE_LETTERS[probe], letter] for probe in b"a1!\t" for letter in BYTE_LETTERS.values()]
    vocab = {token: at for at, token in enumerate([*BYTE_LETTERS.values(), *map("".join, merges), MARK])}
    tokenizer = describe(byte_level_bpe(vocab, merges, [MARK]), TokenizerSettings(), "probes")
    lane, n_declined = lane_of(tokenizer), 0
    for first in range(0, sys.maxunicode, 64):
        characters = [chr(point) for point in range(first, first + 64) if not 0xD800 <= point < 0xE000]
        text = "".join(f"a{c}\n1{c}\n!{c}\n\t{c}\n" for c in characters if c != "\uffff")
        if (ids := lane.encode(text.encode())) is None:
            n_declined += 1
        else:
            assert np.array_equal(ids, tokenizer.encoder.reference.encode([text])[0]), f"U+{first:X}"
    assert 0 < n_declined < 100


@pytest.fixture(scope="module", params=[{}, {"sort_by_frequency": True, "bos_token": "<s>", "pad_vocab_to": 64}])
def trained(request):
    tokenizer = tok_assets.train_tokenizer(prose(500), vocab_size=900, **request.param)
    return tokenizer, lane_of(tokenizer)


@given(
    st.lists(
        st.lists(st.sampled_from([*" \n\t'1.", "the", "ll", "'s", "é", "ing", MARK, "<s>"]), min_size=1), min_size=1
    )
)
def test_packed_ids_equal_the_references(trained, documents):
    tokenizer, lane = trained
    texts = ["".join(words) for words in documents]
    encoded = lane.encode_batch(Texts.of([text.encode() for text in texts]))
    assert encoded.tokens.tolist() == by_reference(tokenizer, texts).tolist()
    assert encoded.docs.tolist() == np.flatnonzero(encoded.tokens == tokenizer.separator).tolist()


@pytest.mark.parametrize("has_start_token", [False, True])
def test_short_documents_of_any_ends_have_equal_ids(has_start_token):
    # Every pair of bytes has a merge, so the ids show where each word ends.
    letters = [BYTE_LETTERS[byte] for byte in (*range(128), *"é٤\N{NO-BREAK SPACE}\uffff".encode(), 0xEA, 0x90)]
    merges = sorted({(left, right) for left in letters for right in letters})
    vocab = {token: at for at, token in enumerate([*BYTE_LETTERS.values(), *map("".join, merges), MARK, "<s>"])}
    spec, start = byte_level_bpe(vocab, merges, [MARK, "<s>"]), vocab["<s>"]
    if has_start_token:
        spec["post_processor"] = template([start, "A"], [start, "A", start, "B"], {start: "<s>"})
    tokenizer = describe(spec, TokenizerSettings(), "pairs")
    assert len(tokenizer.facts.opening) == 1 + has_start_token
    ends = [*map(chr, range(128)), "é", "٤", "\N{NO-BREAK SPACE}", "  ", " '", "a'", "'s", "ll", ""]
    texts = [f"{first}{middle}{last}" for first in ends for last in ends for middle in ("", "x")]
    random.Random(0).shuffle(texts)
    lane, joined = lane_of(tokenizer), Texts.of([text.encode() for text in texts])
    assert np.array_equal(lane.encode_batch(joined).tokens, by_reference(tokenizer, texts))


def test_a_token_that_no_merge_reaches_is_not_used():
    vocab = {token: at for at, token in enumerate([*BYTE_LETTERS.values(), "bc", "ab", "abc", "xyz", MARK])}
    spec = byte_level_bpe(vocab, [["b", "c"], ["a", "b"], ["ab", "c"]], [MARK])
    tokenizer = describe(spec, TokenizerSettings(), "unreachable")
    assert (
        lane_of(tokenizer).encode_batch(Texts.of([b"abc", b"xyz"])).tokens.tolist()
        == by_reference(tokenizer, ["abc", "xyz"]).tolist()
    )


def test_a_sequence_of_one_step_is_that_step():
    spec = byte_tokenizer()
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [spec["pre_tokenizer"]]}
    assert lane_of(describe(spec, TokenizerSettings(), "wrapped")).encode(b"a b").tolist() == [*b"a b"]


def test_text_that_holds_the_border_is_declined(trained):
    assert trained[1].encode_batch(Texts.of([b"a", "b\uffffc".encode()])) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda spec: spec.update(normalizer={"type": "Lowercase"}),
        lambda spec: spec["pre_tokenizer"].update(add_prefix_space=True),
        lambda spec: spec["pre_tokenizer"].update(use_regex=False),
        lambda spec: spec.update(
            pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "Digits"}, spec["pre_tokenizer"]]}
        ),
        lambda spec: spec["model"].update(ignore_merges=True),
        lambda spec: spec["model"].update(merges=["a b", "b c", "ab c", "a bc"]),
        lambda spec: spec["model"]["vocab"].pop("a"),
        lambda spec: spec["added_tokens"].append(special_token("  ", 257) | {"special": False}),
    ],
)
def test_other_tokenizers_are_kept_out(change):
    spec = byte_tokenizer()
    assert is_allowed(spec)
    change(spec)
    assert not is_allowed(spec)


def test_the_cache_is_dropped_when_it_has_grown(trained, monkeypatch):
    monkeypatch.setattr(fast_lane, "MAX_CACHE_BYTES", 1 << 20)
    tokenizer, generator = trained[0], random.Random(0)
    lane = lane_of(tokenizer)
    first_engine = lane._engine
    for _ in range(6):
        text = generator.randbytes(1 << 20).translate(bytes(97 + n % 26 if n % 8 else 32 for n in range(256)))
        ids = lane.encode(text)
    assert lane._engine is not first_engine
    assert np.array_equal(ids, tokenizer.encoder.reference.encode([text.decode()])[0])
