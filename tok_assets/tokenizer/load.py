"""Load a tokenizer from disk or from the hub, in any of the forms that people publish one in."""

import re
from pathlib import Path

from tok_assets.errors import UserError
from tok_assets.tokenizer.declared import Declared, read_declared
from tok_assets.tokenizer.describe import describe
from tok_assets.tokenizer.files import Files, find, read_bytes, read_json
from tok_assets.tokenizer.formats import bare, ranks, version_2
from tok_assets.tokenizer.model import Tokenizer
from tok_assets.tokenizer.settings import DEFAULT_TOKENIZER, TokenizerSettings
from tok_assets.tokenizer.spec import Spec, parse_outline
from tok_assets.tokenizer.vocabulary import with_added_tokens, with_special_tokens


def load(settings: TokenizerSettings, root: Path) -> Tokenizer:
    """Load the tokenizer that the settings name. A relative path starts at `root`."""
    name = settings.load or DEFAULT_TOKENIZER
    files = find(name, settings.revision, root)
    try:
        spec, declared = _read(files, read_declared(files), settings.pattern)
        spec = with_added_tokens(spec, declared.added_tokens, name)
        return describe(with_special_tokens(spec, settings.add_special_tokens, name), settings, name, declared)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:  # JSON can have any shape.
        raise UserError(f"{name}: not a usable tokenizer ({error!r:.300}). Check [tokenizer] load.") from error


def _read(files: Files, declared: Declared, pattern: str | None) -> tuple[Spec, Declared]:
    """Read the main file. Return it in format 1.0, and `declared` with what that file declares besides."""
    path = files.main
    form = _form_of(path)
    if form == "tiktoken":
        return ranks.from_tiktoken(path, pattern), declared
    if form == "vocab and merges":
        return bare.from_vocab_and_merges(files, declared, pattern), declared
    if pattern:
        raise UserError(f"{path} has its own rules for dividing words. Remove pattern from [tokenizer].")
    if form == "word pieces":
        return bare.from_word_pieces(path, declared), declared
    if form == "tekken":
        return ranks.from_tekken(path), declared
    if form == "sentencepiece":
        from tok_assets.tokenizer.formats.sentence_piece import from_sentencepiece

        return from_sentencepiece(files, declared)
    spec = read_json(path, lambda json: parse_outline(json, is_ours=False))
    if spec.get("version") != "2.0":
        return spec, declared
    declared = Declared(declared.config | (spec.get("role_to_token") or {}), declared.added_tokens)
    return version_2.to_version_1(spec, path), declared


def _form_of(path: Path) -> str:
    content = read_bytes(path)
    # Llama 3 calls its tiktoken file tokenizer.model, so the content decides where it can.
    if path.suffix == ".tiktoken" or ranks.TIKTOKEN_START.match(content):
        return "tiktoken"
    if path.suffix == ".txt":
        return "vocab and merges" if path.name.endswith("merges.txt") else "word pieces"
    if path.suffix != ".json" and {".model", ".spm"} & {*path.suffixes}:
        return "sentencepiece"
    if re.search(rb'"model"\s*:\s*\{', content):
        return "tokenizer.json"
    if re.search(rb'"config"\s*:\s*\{', content):
        return "tekken"
    read_json(path)  # A broken tokenizer.json should not be taken for a vocabulary.
    return "vocab and merges"
