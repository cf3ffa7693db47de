"""Bare vocabularies: GPT-2's vocab.json with merges.txt, and BERT's vocab.txt.

They do not say how text is divided into words. One that shows signs of other rules than those models' is refused.
"""

from pathlib import Path

from tok_assets.errors import UserError, listing
from tok_assets.tokenizer.declared import Declared
from tok_assets.tokenizer.files import Files, read_json, read_text
from tok_assets.tokenizer.patterns import pre_tokenizer
from tok_assets.tokenizer.spec import Spec, byte_level_bpe, new_spec, template
from tok_assets.tokenizer.text_options import with_prefix_space

_OTHER_RULES = "was made with other rules for dividing words than"


def from_vocab_and_merges(files: Files, declared: Declared, pattern: str | None) -> Spec:
    vocab_path, merges_path = _both_halves(files)
    vocab = read_json(vocab_path)
    if "Ġ" not in vocab or any(token.endswith("</w>") for token in vocab):
        raise UserError(f"{vocab_path} is not a byte-level vocabulary. Load this tokenizer's tokenizer.json instead.")
    # Under GPT-2's pattern, a full stop and a line end are never in one word. Under those of Llama 3 and Qwen they are.
    if not pattern and ".Ċ" in vocab:
        raise UserError(f"{vocab_path} {_OTHER_RULES} GPT-2's. Load its tokenizer.json, or set [tokenizer] pattern.")
    lines = [line for line in read_text(merges_path).split("\n") if line and not line.startswith("#version")]
    spec = byte_level_bpe(vocab, [line.split(" ") for line in lines], filter(declared.is_special, vocab))
    if (vocab.get("<s>"), vocab.get("</s>")) == (0, 2):  # RoBERTa and its heirs.
        spec["post_processor"] = template([0, "A", 2], [0, "A", 2, 2, "B", 2], {0: "<s>", 2: "</s>"})
    spec["pre_tokenizer"] = pre_tokenizer(pattern)
    return with_prefix_space(spec, True) if declared.config.get("add_prefix_space") else spec


def from_word_pieces(path: Path, declared: Declared) -> Spec:
    tokens = read_text(path).removesuffix("\n").split("\n")
    vocab, config = {token: token_id for token_id, token in enumerate(tokens)}, declared.config
    if missing := [token for token in ("[UNK]", "[CLS]", "[SEP]") if token not in vocab]:
        raise UserError(f"{path} is not a BERT vocabulary: it lacks {listing(missing)}. Check [tokenizer] load.")
    if config.get("word_tokenizer_type", "basic") != "basic" or config.get("do_basic_tokenize") is False:
        raise UserError(f"{path} {_OTHER_RULES} BERT's, says its config. Load a tokenizer.json instead.")
    cls, sep = vocab["[CLS]"], vocab["[SEP]"]
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return new_spec(
        {"type": "WordPiece", "vocab": vocab, **model},
        filter(declared.is_special, vocab),
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            # A vocabulary without capitals would turn every capitalised word into [UNK].
            "lowercase": config.get("do_lower_case", not any(letter in vocab for letter in "AEIST")),
        },
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor=template([cls, "A", sep], [cls, "A", sep, "B", sep], dict(enumerate(tokens))),
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def _both_halves(files: Files) -> tuple[Path, Path]:
    """Return the vocabulary and the merges, of which the main file is one."""
    main = files.main
    if main.name == "encoder.json":
        return main, main.with_name("vocab.bpe")
    is_merges = main.name.endswith("merges.txt")
    own_ending, ending = ("merges.txt", "vocab.json") if is_merges else ("vocab.json", "merges.txt")
    twin = main.name.removesuffix(own_ending) + ending  # The names may have a prefix, and not always the same.
    found = [path] if (path := files.beside(twin)) else list(main.parent.glob(f"*{ending}"))
    if len(found) != 1:
        raise UserError(
            f"{main} is not a tokenizer.json, and there is no {ending} beside it. "
            "Put that file there, or set [tokenizer] load to the tokenizer's folder."
        )
    return (found[0], main) if is_merges else (main, found[0])
