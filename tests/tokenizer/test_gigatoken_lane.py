"""gigatoken gives the reference's ids, or is not used."""

import random
import unicodedata

import look_alikes
import numpy as np
import pytest
import sentencepiece
from hub_tokenizers import from_hub, sample_texts
from look_alikes import BYTE_LEVEL_STEPS, SENTENCEPIECE_STEPS, add_token, assert_exact, encoder_of, spec_of, sweep
from support import MARK, prose

import tok_assets
from tok_assets.runtime.tokenizers_library import IS_1X
from tok_assets.sources.documents import Texts
from tok_assets.tokenizer.lanes import byte_level as families
from tok_assets.tokenizer.lanes import gigatoken_lane
from tok_assets.tokenizer.patterns import NAMED
from tok_assets.tokenizer.spec import BYTE_LETTERS, BYTE_LEVEL, steps_of

# Each probe merges with any byte beside it, unless a word ends there. So the ids show each character's class.
PROBES = [
    *((BYTE_LETTERS[probe], letter) for probe in b"a1!\t" for letter in BYTE_LETTERS.values()),
    *((letter, probe) for probe in "Bb" for letter in BYTE_LETTERS.values() if letter not in "a1!ĉ"),
]


SWEPT = ["gpt2", "llama3", "cl100k", "qwen2", "qwen35", "gpt-oss", "tekken", "deepseek"]


@pytest.mark.slow
@pytest.mark.parametrize("family", SWEPT if IS_1X else ["gpt-oss", "deepseek"])  # These two use every class.
def test_every_code_point_ends_words_as_in_the_reference(family):
    spec = spec_of(family, PROBES) | {"normalizer": None}
    assert 0 < sweep(spec, lambda c: f"a{c}\n1{c}\n!{c}\n\t{c}\n{c}Bb\n'{c}b\n") < 170


def test_every_family_is_swept():
    swept = [steps_of(BYTE_LEVEL_STEPS[family]["pre_tokenizer"])[:-1] for family in SWEPT]
    patterns = {tuple(step["pattern"]["Regex"] for step in steps) or (families.GPT2,) for steps in swept}
    assert patterns == families.FAMILIES.keys()


def test_every_code_point_is_normalized_as_in_the_reference():
    # The two marks have the highest and the lowest combining class, so any other mark between them is moved.
    assert 0 < sweep(spec_of("pythia"), lambda c: f"a\u0345{c}\u0334 {unicodedata.normalize('NFD', c)} ") < 190
    assert_exact(
        encoder_of(spec_of("pythia")), ["\U000105d2\u0307", "\U000113c2" * 2, "\U0001611e" * 2, "\U00016d67" * 2]
    )


@pytest.mark.parametrize("family", ["llama2", "mistral", "gemma"] if IS_1X else ["mistral"])
def test_every_code_point_has_the_ids_of_a_sentencepiece_reference(family):
    letters = [chr(point) for point in range(0x21, 0x3000, 3)]
    spec = spec_of(family, [("▁", letter) for letter in letters], letters)
    assert sweep(spec, lambda c: f"{c} {c}") == 0


@pytest.mark.parametrize(
    ("family", "parses_special"),
    [
        (family, parses)
        for family in look_alikes.STEPS
        for parses in (False, True)
        if (family, parses) != ("roberta", True)
    ],
)
def test_hard_texts_have_the_references_ids(family, parses_special):
    texts, n_declined = look_alikes.random_texts(9, 400 if IS_1X else 100), 0
    for seed in range(4):
        encoder = encoder_of(look_alikes.random_spec(family, seed), parses_special=parses_special)
        n_declined += assert_exact(encoder, texts)
    assert 0 < n_declined / (4 * len(texts)) < (0.7 if family == "mistral-v3" else 0.4)


@pytest.mark.parametrize("family", ["gpt2", "llama3", "mistral"])
@pytest.mark.parametrize("ignore_merges", [False, True])
def test_no_merge_reaches_a_special_token(family, ignore_merges):
    merges = [("b", "c"), ("a", "b"), ("ab", "c"), ("x", "y")]
    spec = spec_of(family, merges, "abcxy", ignore_merges=ignore_merges and family not in SENTENCEPIECE_STEPS)
    add_token(spec, "xy", special=True)
    encoder = encoder_of(spec)
    assert assert_exact(encoder, ["abc", "xy", f"a{MARK}"]) == 0
    assert spec["model"]["vocab"]["xy"] not in encoder.encode_batch(Texts.of([b"xy", b".xy"])).tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM3-3B", "EleutherAI/pythia-70m", "answerdotai/ModernBERT-base"])
def test_published_tokenizers_take_the_lane(name):
    encoder = encoder_of(from_hub.__wrapped__(name))
    assert assert_exact(encoder, [*sample_texts(), "<think>  |||IP_ADDRESS||| [MASK] <|endoftext|>"]) == 0
    assert_exact(encoder, [*look_alikes.random_texts(0, 300), "[unused12] a", "[unused]", "\x01" * 9])


@pytest.mark.parametrize("family", look_alikes.STEPS)
def test_long_documents_take_the_lane_in_pieces(family, shrink):
    shrink(100)
    encoder = encoder_of(look_alikes.random_spec(family, 3), parses_special=family != "roberta")
    text = "<s>" + " and so ".join(look_alikes.random_texts(1, 60))
    pieces = list(encoder.encode_in_pieces(text.encode()))
    assert len(pieces) > 5 and np.concatenate(pieces).tolist() == encoder.reference.encode([text])[0].tolist()


@pytest.mark.parametrize("has_prefix", [False, True])
def test_a_model_file_with_pieces_of_its_own_takes_the_lane(tmp_path, has_prefix):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(prose(200)),
        model_prefix=tmp_path / "own",
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=has_prefix,
        user_defined_symbols=["[edge]", "▁▁"],
        minloglevel=2,
        num_threads=1,
    )
    encoder = encoder_of(tok_assets.load_tokenizer(tmp_path / "own.model"))
    assert assert_exact(encoder, prose(50)) == 0
    assert_exact(encoder, look_alikes.random_texts(0, 400))


@pytest.mark.parametrize("family", SENTENCEPIECE_STEPS)
def test_sentencepiece_needs_no_reference_for_the_border_character(family):
    encoder = encoder_of(spec_of(family, [("▁", "a")], "a"))
    assert assert_exact(encoder, ["\uffff", "a\uffffa \uffff\uffff a", "", "a\uffff"]) == 0


@pytest.mark.parametrize("pattern", NAMED)
def test_what_we_train_takes_the_lane(pattern):
    options = {"sort_by_frequency": True, "bos_token": "<s>", "pad_vocab_to": 64}
    encoder = encoder_of(tok_assets.train_tokenizer(prose(200), vocab_size=600, pattern=pattern, **options))
    assert assert_exact(encoder, prose(50, seed=1)) == 0
    assert_exact(encoder, look_alikes.random_texts(0, 200))


def test_an_added_token_gets_the_librarys_id():
    spec = spec_of("llama3")
    add_token(spec, "<a>", id=400)
    add_token(spec, "<b>", id=300)
    assert assert_exact(encoder_of(spec), ["x<a>", "y", "<b>"]) == 2


def change_model(**keys):
    return lambda spec: spec["model"].update(keys)


def change_step(**keys):
    return lambda spec: spec["pre_tokenizer"]["pretokenizers"][0].update(keys)


def extend_vocab(token):
    return lambda spec: spec["model"]["vocab"].setdefault(token, len(spec["model"]["vocab"]))


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("gpt2", lambda spec: spec.update(normalizer={"type": "Lowercase"})),
        ("gpt2", lambda spec: spec.update(pre_tokenizer=BYTE_LEVEL | {"use_regex": False})),
        ("gpt2", lambda spec: spec.update(pre_tokenizer=None)),
        ("gpt2", change_model(merges=[["a", "b"], ["a", "b"]])),
        ("gpt2", change_model(end_of_word_suffix="</w>", merges=[])),
        ("gpt2", lambda spec: spec["model"]["vocab"].update({"<unused>": spec["model"]["vocab"].pop("z")})),
        ("gpt2", extend_vocab("a b")),
        ("gpt2", lambda spec: add_token(spec, "endof")),
        ("gpt2", lambda spec: (add_token(spec, "xy"), add_token(spec, "yz", normalized=True))),
        ("roberta", lambda spec: add_token(spec, "[x]")),
        ("pythia", lambda spec: add_token(spec, "[x", normalized=True)),
        ("pythia", lambda spec: add_token(spec, "[é]")),
        ("llama3", change_step(behavior="MergedWithNext")),
        ("llama3", change_step(pattern={"Regex": r"\w+"})),
        ("llama3", lambda spec: spec["pre_tokenizer"]["pretokenizers"][1].update(use_regex=True)),
        (
            "llama3",
            lambda spec: spec["pre_tokenizer"]["pretokenizers"].insert(
                0, {"type": "Digits", "individual_digits": True}
            ),
        ),
        ("always", change_model(ignore_merges=True)),
        ("mistral", lambda spec: spec.update(normalizer={"type": "NFKC"})),
        ("mistral", extend_vocab("<0x0A><0x0A>")),
        ("mistral", lambda spec: add_token(spec, "a", special=True)),
        ("mistral-v3", lambda spec: spec["pre_tokenizer"].update(pattern={"Regex": "a|b+"})),
    ],
)
def test_other_tokenizers_are_kept_out(family, change):
    spec = spec_of(family, [("a", "b")], "ab")
    assert isinstance(encoder_of(spec).lane, gigatoken_lane.GigatokenLane)
    change(spec)
    assert encoder_of(spec).lane is None


def test_the_cache_is_dropped_when_it_has_grown(monkeypatch):
    monkeypatch.setattr(gigatoken_lane, "MAX_CACHE_BYTES", 1 << 20)
    encoder, generator = encoder_of(spec_of("gpt2", PROBES)), random.Random(0)
    first_engine = encoder.lane._engine
    for _ in range(6):
        text = generator.randbytes(1 << 20).translate(bytes(97 + n % 26 if n % 8 else 32 for n in range(256)))
        encoder.encode_batch(Texts.of([text]))
    assert encoder.lane._engine is not first_engine
    assert_exact(encoder, [text[:9999].decode()])
