"""tiktoken and SentencePiece files give the ids of their own libraries. tests/trainers/ has Mistral's files."""

import base64
import functools
import io
import json
import unicodedata

import pytest
import sentencepiece
import tiktoken
from hub_tokenizers import GPT2, LLAMA3, T5, folder_of, from_hub, hard_texts, sample_texts, spec_of
from support import MARK, prose
from tiktoken_ext import openai_public

from tok_assets import UserError, load_tokenizer
from tok_assets.tokenizer.patterns import regex_of
from tok_assets.tokenizer.spec import BYTE_LETTERS

NANOCHAT = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}+| ?[^\s\p{L}\p{N}]++[\r\n]*|\s+$|\s*[\r\n]|\s"


@functools.cache
def ranks_of(name, n_ranks):
    byte_of = {ord(letter): byte for byte, letter in BYTE_LETTERS.items()}
    vocab = spec_of(name)["model"]["vocab"]
    return {token.translate(byte_of).encode("latin-1"): rank for token, rank in vocab.items() if rank < n_ranks}


def write_ranks(path, ranks, line_end="\n"):
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items())
    path.write_text("".join(lines), newline=line_end)
    return path


@pytest.fixture
def published(monkeypatch):
    """Returns tiktoken's pattern and special tokens for one of its encodings, without downloading the ranks."""
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    return lambda name: getattr(openai_public, name)()


def assert_same_ids(tokenizer, encode, texts=None):
    for text in texts or [*sample_texts(), *hard_texts()]:
        assert tokenizer.encode(text).tolist() == encode(text), text


def encoder_of(ranks, pattern):
    return tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}).encode


@pytest.mark.slow
def test_cl100k_base_needs_no_settings(tmp_path, published):
    ranks, own = ranks_of(LLAMA3, 100_256), published("cl100k_base")  # Llama 3's vocabulary starts with cl100k's.
    path = write_ranks(tmp_path / "cl100k_base.tiktoken", ranks, "\r\n")
    tokenizer = load_tokenizer(path, add_special_tokens=["<|im_end|>"])
    assert_same_ids(tokenizer, encoder_of(ranks, own["pat_str"]))
    specials = own["special_tokens"] | {"<|im_end|>": 100_277}
    assert {token: tokenizer.token_to_id(token) for token in specials} == specials
    assert tokenizer.facts.opening == [100_257]


def test_r50k_base_is_gpt2(tmp_path):
    tokenizer = load_tokenizer(write_ranks(tmp_path / "r50k_base.tiktoken", ranks_of(GPT2, 50_256)))
    assert tokenizer.facts.vocabulary == from_hub(GPT2).facts.vocabulary
    assert_same_ids(tokenizer, lambda text: from_hub(GPT2).encode(text).tolist())


@pytest.mark.parametrize("pattern", ["cl100k", "o200k", NANOCHAT])
def test_other_ranks_take_a_pattern_and_special_tokens(tmp_path, published, pattern):
    ranks = ranks_of(LLAMA3, 12_000)
    write_ranks(tmp_path / "tokenizer.model", ranks)
    tokenizer = load_tokenizer(tmp_path, pattern=pattern, add_special_tokens=["<s>", MARK], bos="<s>")
    assert_same_ids(
        tokenizer, encoder_of(ranks, NANOCHAT if pattern == NANOCHAT else published(f"{pattern}_base")["pat_str"])
    )
    assert tokenizer.facts.opening == [12_001, 12_000]


def test_tiktokens_own_spellings_are_the_named_patterns(published):
    for encoding, name in {"r50k_base": "gpt2", "cl100k_base": "cl100k", "o200k_base": "o200k"}.items():
        assert regex_of(published(encoding)["pat_str"]) == regex_of(name)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("cl100k_base", "Did you mean `cl100k`"),
        ("(a", "not a valid regular expression"),
        (r"\S+", "must match all text"),
        (r"\w+|\W", r"has `\\w`"),
        (r"(?:ab){1,2}+|\s|\S", "reads differently"),
    ],
)
def test_patterns_that_are_refused(pattern, words):
    with pytest.raises(UserError, match=words):
        regex_of(pattern)


def test_a_pattern_is_refused_for_a_tokenizer_that_has_its_own(project):
    with pytest.raises(UserError, match="Remove pattern"):
        load_tokenizer(project.root / "bytes.json", pattern="cl100k")


def test_ranks_that_lack_a_byte_are_refused(tmp_path):
    with pytest.raises(UserError, match="lacks some bytes"):
        load_tokenizer(write_ranks(tmp_path / "a.tiktoken", ranks_of(GPT2, 200)), pattern="gpt2")


def train_sentencepiece(path, **options):
    model, texts = io.BytesIO(), [*prose(150), *["if  a:    b < 0 x 41 >"] * 20]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, vocab_size=600, minloglevel=2, num_threads=1, **options
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(str(path))


AS_IT_IS = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
WHOLE = {"user_defined_symbols": ["[X]", "\n", "▁▁▁"], "control_symbols": ["<ctl>"]}


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"},
        {"model_type": "bpe", "allow_whitespace_only_pieces": True, **AS_IT_IS},
        {"model_type": "bpe", **AS_IT_IS, **WHOLE},
        {"model_type": "bpe", "add_dummy_prefix": False, **AS_IT_IS, **WHOLE},
        {"model_type": "unigram", "user_defined_symbols": ["[X]"]},
        {"model_type": "unigram", "split_by_whitespace": False, "bos_id": -1, **AS_IT_IS},
    ],
)
def test_sentencepiece_models(tmp_path, options):
    own, tokenizer = train_sentencepiece(tmp_path / "a.model", **options), load_tokenizer(tmp_path)
    assert_same_ids(tokenizer, own.encode)
    assert (tokenizer.separator, tokenizer.facts.bos, tokenizer.vocab_size) == (own.eos_id(), own.bos_id(), 600)
    assert tokenizer.decode(tokenizer.encode("It was a night")) == "It was a night"


def test_a_users_own_unigram_piece_wins_whatever_its_score(tmp_path):
    train_sentencepiece(path := tmp_path / "a.model", model_type="unigram", user_defined_symbols=["ight"], **AS_IT_IS)
    path.write_bytes(
        (content := path.read_bytes()).replace(b"ight\x15\0\0\0\0", b"ight\x15\0\0\xc8\xc2")
    )  # It is -100.
    assert path.read_bytes() != content
    assert_same_ids(load_tokenizer(path), sentencepiece.SentencePieceProcessor(str(path)).encode, ["a night"])


def test_a_config_turns_the_prefix_space_and_the_start_token_off(tmp_path):
    own = train_sentencepiece(tmp_path / "a.model", model_type="bpe", **AS_IT_IS)
    (tmp_path / "tokenizer_config.json").write_text('{"add_prefix_space": false, "add_bos_token": false}')
    tokenizer = load_tokenizer(tmp_path)
    assert (tokenizer.encode(" the night").tolist(), tokenizer.facts.bos) == (own.encode("the night"), -1)


def test_decomposed_letters_keep_their_marks(tmp_path):
    own = train_sentencepiece(tmp_path / "a.model", model_type="bpe", byte_fallback=True)
    texts = [unicodedata.normalize("NFD", "한국어, がぎ, Tiếng Việt"), "ﾊﾞｶ"]
    assert_same_ids(load_tokenizer(tmp_path), own.encode, texts)


def test_t5s_own_file():
    path = folder_of(T5, "spiece.model") / "spiece.model"
    assert_same_ids(load_tokenizer(path), sentencepiece.SentencePieceProcessor(str(path)).encode)
    assert load_tokenizer(path).facts.opening == [1]


def test_sentencepiece_files_that_are_refused(tmp_path):
    train_sentencepiece(path := tmp_path / "a.model", model_type="bpe", normalization_rule_name="identity")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "XLMRobertaTokenizer"}))
    with pytest.raises(UserError, match="ids differ from the file's own"):
        load_tokenizer(tmp_path)
    assert load_tokenizer(path).separator == 2
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(UserError, match="not a whole SentencePiece model"):
        load_tokenizer(path)
    train_sentencepiece(path, model_type="bpe", treat_whitespace_as_suffix=True)
    with pytest.raises(UserError, match="before its words"):
        load_tokenizer(path)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("bpe", "<0x41>", "<0x42>", "sentencepiece cannot load it"),
        ("bpe", "e", "\x01", "would not give the piece"),
        ("unigram", "</s>", "▁a", "would not give the piece '▁a'"),
    ],
)
def test_a_model_with_one_piece_respelled_is_refused(tmp_path, kind, old, new, message):
    train_sentencepiece(path := tmp_path / "a.model", model_type=kind, **AS_IT_IS)
    old, new = (b"\n%c%b\x15" % (len(piece.encode()), piece.encode()) for piece in (old, new))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UserError, match=message):
        load_tokenizer(path)


def test_ranks_in_which_a_word_takes_a_bytes_place_are_refused(tmp_path):
    ranks = {b"ab" if byte == ord("z") else bytes([byte]): byte for byte in range(256)}
    with pytest.raises(UserError, match="lacks some bytes"):
        load_tokenizer(write_ranks(tmp_path / "a.tiktoken", ranks), pattern="gpt2")


@pytest.mark.parametrize(("n_ids", "n_specials"), [(300, 1 << 31), (300, -1), (300, 20)])
def test_a_tekken_file_whose_sizes_do_not_fit_is_refused(tmp_path, n_ids, n_specials):
    config = {"pattern": "gpt2", "default_vocab_size": n_ids, "default_num_special_tokens": n_specials}
    vocab = [{"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode()} for byte in range(256)]
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    with pytest.raises(UserError, match="do not fit"):
        load_tokenizer(tmp_path)
