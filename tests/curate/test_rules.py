"""Each rule against a plain version, and on planted copies."""

import functools
import random
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_rules import NOVEL, curate, dropped, is_contaminated, page, similarity, words
from support import Project, jsonl

from tok_assets.curate import near
from tok_assets.curate import words as fast_words
from tok_assets.errors import UserError
from tok_assets.sources.documents import Texts

LONG = [page(seed) for seed in range(8)]


@given(st.lists(st.text("aAb1 ,\n\0_éÉжЖσςΣ中文のก—。\uffff\u0301😀𠀀𐐀𐐨", max_size=12), min_size=1, max_size=5))
@settings(max_examples=200)
def test_words_have_equal_hashes_exactly_where_the_plain_words_are_equal(texts):
    texts = [*texts, *(" ".join(words(text)) for text in texts)]
    (found,) = fast_words.words_of_texts(Texts.of([text.encode() for text in texts]))
    expected = [word for text in texts for word in words(text)]
    assert (found.starts[1:] - found.starts[:-1]).tolist() == [len(words(text)) for text in texts]
    short = [(word, hash) for word, hash in zip(expected, found.hashes, strict=True) if len(word.encode()) <= 16]
    assert len(set(short)) == len({word for word, _ in short}) == len({hash for _, hash in short})
    assert found.hashes[: len(expected) // 2].tolist() == found.hashes[len(expected) // 2 :].tolist()


DOCUMENTS = st.lists(st.sampled_from([*LONG, "short", "brief"]), min_size=1, max_size=10)


@given(a=DOCUMENTS, b=DOCUMENTS, val=DOCUMENTS, dedup=st.booleans(), across=st.booleans())
@settings(max_examples=15)
def test_exact_rules_equal_a_plain_program(shrink, a, b, val, dedup, across):
    shrink()
    corpora = {"b": [*b, "only in b"], "a": [*a, "only in a"], "val": val}
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder).write({f"{name}.jsonl": jsonl(*texts) for name, texts in corpora.items()})
        project.configure(curate(duplicates="exact", prefer=["b"]) if across else curate(), dedup=dedup).build()
        first = {}
        for name, texts in corpora.items():
            kept, rows = [], set()
            for line, text in enumerate(texts, 1):
                if dedup and texts.index(text) + 1 < line:
                    rows.add((f"{name}.jsonl", line, "dedup", f"{name}:{name}.jsonl:{texts.index(text) + 1}"))
                elif name != "val" and text in val and len(text) >= 200:
                    rows.add((f"{name}.jsonl", line, "held-out copy", f"val:val.jsonl:{val.index(text) + 1}"))
                elif name != "val" and across and text in first:
                    rows.add((f"{name}.jsonl", line, "duplicate", first[text]))
                else:
                    first.setdefault(text, f"{name}:{name}.jsonl:{line}")
                    kept.append(text)
            assert project.documents(name) == kept
            assert sorted(dropped(project, name)) == sorted(rows)


FEW_WORDS = st.lists(st.sampled_from(["a", "B,", "b", "中", "c"]), min_size=1, max_size=9).map(" ".join)


@pytest.mark.slow
@given(
    train=st.lists(FEW_WORDS, max_size=12),
    test=st.lists(FEW_WORDS, min_size=1, max_size=30),
    n=st.integers(1, 5),
    overlap=st.sampled_from([0, 0.5, 0.8]),
)
@settings(max_examples=25)
def test_decontamination_equals_a_plain_program(shrink, train, test, n, overlap):
    shrink(16)
    train = [*train, "stays"]
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder).write({"a.jsonl": jsonl(*train), "test.jsonl": jsonl(*test)})
        project.configure(curate(decontaminate=True, ngram=n, overlap=overlap)).build()
        assert project.documents("a") == [text for text in train if not is_contaminated(text, test, n, overlap)]
        assert project.documents("test") == test


@functools.cache
def novel_in(language):
    """In "Chinese", the novel has a character for each word, which keeps the repetitions of real text."""
    text, characters = words(" ".join(NOVEL)), {}
    return text if language == "English" else [characters.setdefault(w, chr(0x4E00 + len(characters))) for w in text]


def planted(language, target):
    """Pairs of an original and a copy in other case and punctuation, whose similarity is close to `target`."""
    generator, joint = random.Random(target), " " * (language == "English")
    for start in range(0, 200 * 300, 200):
        original = novel_in(language)[start : start + 200]
        copy, n_changed = list(original), round(196 * (1 - target) / (1 + target))
        for number, at in enumerate(generator.sample(range(10, 195, 5), n_changed // 5)):
            copy[at] = f"x{number}" if joint else chr(0x9000 + number)
        copy[: n_changed % 5] = ["ゑ"] * (n_changed % 5)
        yield joint.join(original), (", " if joint else "，").join(copy).upper()


@pytest.mark.parametrize("language", ["English", "Chinese"])
@pytest.mark.parametrize(("target", "least", "most"), [(0.85, 0.97, 1), (0.5, 0, 0.005)])
def test_planted_copies_go_by_their_similarity(project, language, target, least, most):
    originals, copies = zip(*planted(language, target), strict=True)
    assert all(abs(similarity(*pair) - target) < 0.02 for pair in zip(originals[:20], copies, strict=False))
    project.write({"a.jsonl": jsonl(*originals), "b.jsonl": jsonl(*copies, "stays")})
    project.configure(curate(duplicates="near")).build()
    assert least <= len(rows := dropped(project, "b")) / len(copies) <= most
    assert all(row[2:] == ("near-duplicate", f"a:a.jsonl:{row[1]}") for row in rows)
    assert not dropped(project, "a")


def test_a_candidate_is_dropped_only_if_its_signature_agrees(project):
    originals, copies = zip(*planted("English", 0.8), strict=True)
    project.write({"a.jsonl": jsonl(*originals, *copies)}).configure(curate(duplicates="near", similarity=0.97)).build()
    assert not dropped(project, "a")


def test_short_wordless_and_long_documents(project, shrink, monkeypatch):
    shrink()
    monkeypatch.setattr(fast_words, "SLICE_BYTES", 1000)
    monkeypatch.setattr(fast_words, "OVERLAP_BYTES", 200)
    monkeypatch.setattr(near, "PAIRS_AT_ONCE", 2)
    book, question = page(1, 2000), page(2, 30)
    texts = ["Hi there", "---", book, "hi, THERE!", "***", "Hi you", f"Preface. {book}", f"{page(3, 170)} {question} é"]
    project.write({"a.jsonl": jsonl(*texts), "test.jsonl": jsonl(question)})
    project.configure(curate(duplicates="near", decontaminate=True, overlap=0.99)).build()
    assert [row[1:] for row in dropped(project, "a")] == [
        (8, "contaminated", "test:test.jsonl:1"),
        (4, "near-duplicate", "a:a.jsonl:1"),
        (7, "near-duplicate", "a:a.jsonl:3"),
    ]


def test_planted_questions_are_found_and_boilerplate_costs_nothing(project):
    boilerplate, questions = page("instructions", 80), [page(seed, 25) for seed in range(40)]
    innocent = [f"{boilerplate} {page(100 + seed)}" for seed in range(40)]
    guilty = [f"{page(200 + at)} {question.upper()}?! {page(300 + at)}" for at, question in enumerate(questions)]
    held_out = [f"{boilerplate} {question}" for question in questions]
    files = {"a.jsonl": jsonl(*innocent, *guilty), "quiz.jsonl": jsonl(*held_out, *held_out[:1] * 20, "Too short")}
    project.write(files | {"val.jsonl": jsonl(innocent[0][:-9])})
    run = project.configure(curate(decontaminate=["quiz"]) + '[corpus.quiz]\nrole = "test"\n').build()
    assert project.documents("a") == innocent
    assert [row[3] for row in dropped(project, "a")] == [f"quiz:quiz.jsonl:{line}" for line in range(1, 41)]
    assert any("cannot look for 1 of 61" in notice for notice in run.notices)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"decontaminate": ["tset"]}, "`tset` is no held-out corpus.*test"),
        ({"decontaminate": ["a"]}, "`a` is no held-out corpus"),
        ({"prefer": ["c"]}, "`c` is no training corpus"),
        ({"duplicates": "exact"}, "No document of the corpus `b` is left: duplicate drops 1"),
        ({"similarity": 75}, "from 0.5 to 1"),
    ],
)
def test_rules_that_cannot_be_met_stop_the_build(project, keys, message):
    project.write({"a.txt": "same", "b.txt": "same", "test.jsonl": jsonl("other")}).configure(curate(**keys))
    with pytest.raises(UserError, match=message):
        project.build()


@pytest.mark.parametrize("seed", range(5))
def test_one_band_pairs_documents_as_a_plain_program_does(monkeypatch, seed):
    monkeypatch.setattr(near, "PAIRS_AT_ONCE", 7)
    generator = np.random.default_rng(seed)
    keys, kinds, is_matched = (generator.integers(n, size=100) for n in (30, 3, 2))
    rows = kinds.astype(np.uint8)[:, None].repeat(near.N_VALUES, axis=1)
    signatures = SimpleNamespace(keys=lambda band: keys.astype(np.uint64), of=rows.__getitem__)
    expected = []
    for later in np.flatnonzero((keys != 0) & ~is_matched.astype(bool)):
        before = [at for at in range(later) if keys[at] == keys[later]]
        expected += [(later, at) for at in before[:1] + before[-1:] if kinds[at] == kinds[later]][:1]
    pairs = near._similar_in_band(signatures, 0.75, np.packbits(is_matched), 0)
    assert [divmod(pair, 1 << 32) for pair in pairs.tolist()] == expected
