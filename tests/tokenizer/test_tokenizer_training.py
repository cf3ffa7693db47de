"""Training, with each key of [tokenizer.train]. tests/trainers/ compares the merges with those of tokenizers 0.23."""

import json

import numpy as np
import pytest
from support import SAMPLE

from tok_assets import UserError, load_tokenizer, train_tokenizer

NOVEL = [path.read_text("utf-8") for path in sorted((SAMPLE / "novel").iterdir())]


def merges_of(tokenizer):
    return json.loads(tokenizer.json)["model"]["merges"]


def test_special_tokens_follow_the_learned_ones_and_survive_saving(tmp_path):
    named = {"eos_token": "<e>", "bos_token": "<b>", "unk_token": "<u>", "pad_token": "<p>"}
    tokenizer = train_tokenizer(NOVEL[:2], vocab_size=301, add_special_tokens=["<x y>"], pad_vocab_to=8, **named)
    assert tokenizer.vocab_size == 304
    assert [tokenizer.id_to_token(n) for n in range(296, 302)] == [*named.values(), "<x y>", "<|filler_0|>"]
    assert tokenizer.encode("<e><b><u><p><x y>").max() < 296
    tokenizer.save(tmp_path / "tokenizer.json")
    assert load_tokenizer(tmp_path).facts.opening == tokenizer.facts.opening == [296, 297]


def test_sorting_by_frequency_moves_only_the_learned_tokens():
    plain, ranked = (train_tokenizer(NOVEL[:3], vocab_size=600, sort_by_frequency=flag) for flag in (False, True))
    ids = [np.concatenate([tokenizer.encode(text) for text in NOVEL[:3]]) for tokenizer in (plain, ranked)]
    assert list(map(plain.id_to_token, ids[0].tolist())) == list(map(ranked.id_to_token, ids[1].tolist()))
    assert all(plain.id_to_token(n) == ranked.id_to_token(n) for n in (*range(256), 599))
    falls = [(np.diff(np.bincount(each, minlength=600)[256:599]) <= 0).all() for each in ids]
    assert falls == [False, True]


def test_the_sample_is_drawn_from_all_of_the_text():
    texts = ["ab"] * 3000 + ["yz"] * 1000

    def learned(min_frequency):
        with pytest.warns(UserWarning, match="too small for vocab_size = 32000"):
            return merges_of(train_tokenizer(texts, sample_bytes=800, min_frequency=min_frequency))

    assert [learned(90), learned(110), learned(310)] == [["a b", "y z"], ["a b"], []]


def test_a_build_trains_on_the_named_corpora_and_says_if_they_are_too_small(project):
    project.configure('[tokenizer.train]\ncorpora = ["b"]\n').write({"a.txt": "ab ab ab", "b.txt": "yz.yz"})
    assert any("of 258 tokens" in notice for notice in project.build().notices)
    assert project.ids("b") == [[256, 13, 256]]


@pytest.mark.parametrize(
    ("texts", "options", "words"),
    [
        ([" "], {}, "no training text"),
        ("one string", {}, "Put it in a list"),
        (["a", "\ud83d"], {}, "Text 1 is not a valid string"),
        (["END.END"], {"eos_token": "END"}, "is also ordinary text"),
        (["a"], {"pattern": "cl100k", "add_prefix_space": True}, "no place for a prefix space"),
        (["a"], {"add_special_tokens": {"<a>": 300}}, "as a list"),
        (["a"], {"vocab_size": 100}, "at least 257"),
        (["a"], {"vocabsize": 300}, "unknown key `vocabsize`"),
    ],
)
def test_what_cannot_be_trained(texts, options, words):
    with pytest.raises(UserError, match=words):
        train_tokenizer(texts, **options)


@pytest.mark.parametrize("size", ["tokenizer.words.CALL_BYTES", "runtime.pool.INLINE_BYTES"])
def test_counting_in_several_calls_or_in_another_process_changes_nothing(monkeypatch, size):
    expected = train_tokenizer(NOVEL, vocab_size=800)
    monkeypatch.setattr(f"tok_assets.{size}", 50_000)
    assert sum(map(len, NOVEL)) > 150_000
    assert train_tokenizer(NOVEL, vocab_size=800).json == expected.json
