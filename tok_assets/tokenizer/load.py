"""Find a tokenizer on disk or on the hub, in any of the forms that people keep one in."""

import os
import re
from pathlib import Path

import msgspec

from tok_assets.errors import UserError, listing
from tok_assets.tokenizer.describe import END_OF_TEXT_TOKENS, describe
from tok_assets.tokenizer.downgrade import to_version_1
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import DEFAULT_TOKENIZER, TokenizerSettings
from tok_assets.tokenizer.spec import Spec, byte_level_bpe, merge_pairs, new_spec, template

_CONFIG = "tokenizer_config.json"
_SPECIAL = re.compile(r"<\|.+\|>|</?(s|pad|unk|mask|[be]os)>|\[(PAD|UNK|CLS|SEP|MASK)\]")


def load(settings: TokenizerSettings, root: Path) -> Tokenizer:
    name = settings.load or DEFAULT_TOKENIZER
    path = root / os.path.expanduser(name)
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or name.endswith((".json", ".txt", ".model", ".tiktoken")):
            raise UserError(f"{path}: no such file or folder. Set [tokenizer] load to a tokenizer's path or hub name.")
        path = _download(name, settings.revision)
    main = _main_file(path, name) if path.is_dir() else path
    config = _read_json(main.with_name(_CONFIG)) if main.with_name(_CONFIG).exists() else {}
    spec = _read_spec(main, config)
    roles = config | (spec.get("role_to_token") or {})
    if spec.get("version") == "2.0":
        spec = to_version_1(spec, main)
    return describe(spec, settings, name, _named_token(roles.get("eos_token")))


def _main_file(folder: Path, name: str) -> Path:
    for pattern in ("tokenizer.json", "*vocab.json", "encoder.json", "*vocab.txt", "*.model", "*.tiktoken"):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise UserError(
                f"{name} holds {listing(file.name for file in found)}. Set [tokenizer] load to one of them."
            )
        if found:
            return found[0]
    raise UserError(
        f"{name} holds no tokenizer.json, vocab.json with merges.txt, or vocab.txt. Check [tokenizer] load."
    )


def _read_spec(path: Path, config: Spec) -> Spec:
    if path.suffix in (".model", ".spm", ".tiktoken"):
        raise UserError(
            f"{path} is a SentencePiece or tiktoken file. Convert it to a tokenizer.json with transformers, and load "
            "that: `AutoTokenizer.from_pretrained(FOLDER).save_pretrained(OUT)` for SentencePiece, "
            "`transformers.integrations.tiktoken.convert_tiktoken_to_fast(ENCODING, OUT)` for tiktoken."
        )
    if path.name.endswith("merges.txt"):
        return _from_vocab_and_merges(_partner(path, "merges.txt", "vocab.json"), path, config)
    if path.suffix == ".txt":
        return _from_word_pieces(path, config)
    content = _read_json(path)
    if isinstance(content.get("model"), dict):
        return content
    merges = path.with_name("vocab.bpe") if path.name == "encoder.json" else _partner(path, "vocab.json", "merges.txt")
    return _from_vocab_and_merges(path, merges, config)


def _partner(path: Path, own_ending: str, ending: str) -> Path:
    """The other half of a vocab.json and merges.txt, whose names may have a prefix."""
    twin = path.with_name(path.name.removesuffix(own_ending) + ending)
    found = [twin] if twin.exists() else list(path.parent.glob(f"*{ending}"))
    if len(found) != 1:
        raise UserError(f"{path} is not a tokenizer.json, and there is no {twin.name} beside it. Put that file there.")
    return found[0]


def _from_vocab_and_merges(vocab_path: Path, merges_path: Path, config: Spec) -> Spec:
    vocab = _read_json(vocab_path)
    if "Ġ" not in vocab or any(token.endswith("</w>") for token in vocab):
        raise UserError(f"{vocab_path} is not a byte-level vocabulary. Load this tokenizer's tokenizer.json instead.")
    lines = [line for line in _read_text(merges_path).split("\n") if line and not line.startswith("#version")]
    spec = byte_level_bpe(vocab, merge_pairs({"model": {"merges": lines}}), _specials(vocab, config))
    if (vocab.get("<s>"), vocab.get("</s>")) == (0, 2):  # RoBERTa and its heirs.
        spec["post_processor"] = template([0, "A", 2], [0, "A", 2, 2, "B", 2], {0: "<s>", 2: "</s>"})
    spec["pre_tokenizer"]["add_prefix_space"] = bool(config.get("add_prefix_space"))
    return spec


def _from_word_pieces(path: Path, config: Spec) -> Spec:
    tokens = _read_text(path).removesuffix("\n").split("\n")
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    if missing := [token for token in ("[UNK]", "[CLS]", "[SEP]") if token not in vocab]:
        raise UserError(f"{path} is not a BERT vocabulary: it lacks {listing(missing)}. Check [tokenizer] load.")
    cls, sep = vocab["[CLS]"], vocab["[SEP]"]
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return new_spec(
        {"type": "WordPiece", "vocab": vocab, **model},
        _specials(vocab, config),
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


def _specials(vocab: dict[str, int], config: Spec) -> list[str]:
    named = {_named_token(value) for key, value in config.items() if key.endswith("_token")} | {*END_OF_TEXT_TOKENS}
    return [token for token in vocab if token in named or _SPECIAL.fullmatch(token)]


def _named_token(value: object) -> str | None:
    value = value.get("content") if isinstance(value, dict) else value
    return value if isinstance(value, str) else None


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: cannot be read as UTF-8 text ({error}). Check [tokenizer] load.") from None


def _read_json(path: Path) -> Spec:
    try:
        return msgspec.json.decode(_read_text(path), type=dict)
    except msgspec.DecodeError as error:
        raise UserError(f"{path}: not a tokenizer's JSON ({error}). Download it again, or check the path.") from None


def _download(name: str, revision: str | None) -> Path:
    """The tokenizer's main file in the hub's cache, with its companions beside it."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The variable is read on import, which the caller may have done.

    def fetch(file: str) -> Path | None:
        """None only if the file is known not to exist: going on after a failed request could give other ids."""
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The client passes on the exceptions of its HTTP library.
            if isinstance(error, errors.LocalEntryNotFoundError):
                # A mirror answers with a bare 404, and offline the cache remembers which files are missing.
                status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
                if status == 404 or try_to_load_from_cache(name, file, revision=revision):
                    return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"{name}: no such folder here, and the hub did not give its {file} ({cause}). "
                "Check [tokenizer] load and revision, and the network; a gated model needs HF_TOKEN."
            ) from None

    for file in ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model"):
        if path := fetch(file):
            fetch(_CONFIG)
            if file == "vocab.json":
                fetch("merges.txt")
            return path
    raise UserError(
        f"{name}: no such folder here, and the hub has no tokenizer of that name. Check [tokenizer] load and revision."
    )
