"""Fingerprints of what a tokenizer is made from. They tell whether a stored one is current, without loading it."""

import dataclasses
from pathlib import Path

import msgspec
import xxhash

from tok_assets.runtime.fingerprints import fingerprint, non_default
from tok_assets.tokenizer.files import local_files
from tok_assets.tokenizer.model import Facts
from tok_assets.tokenizer.settings import CHAT_KEYS, TokenizerSettings

TOKENIZER_VERSION = 1  # Raise it when the same settings and inputs would give another tokenizer.

# Stored fingerprints cover these keys even at their defaults. Any other key counts only when it is set.
_ALWAYS_COVERED = "load train revision separator bos lowercase add_prefix_space add_prefix_new_line"


def settings_fingerprint(settings: TokenizerSettings) -> str:
    """A tokenizer with an absolute path counts by its name, since the folder above it may move."""
    if settings.load and settings.load.startswith(("/", "~")):
        settings = dataclasses.replace(settings, load=Path(settings.load).name)
    covered = {*_ALWAYS_COVERED.split(), *non_default(settings, but=("lossy", *CHAT_KEYS))}
    values = {key: value for key, value in vars(settings).items() if key in covered}
    return fingerprint(msgspec.Raw(msgspec.msgpack.encode(values)))  # Stored ones have the keys in the table's order.


def inputs_fingerprint(settings: TokenizerSettings, root: Path, corpus_fingerprints: list[str]) -> str:
    """Cover the text that a tokenizer is trained on, or the files on disk that it is loaded from."""
    files = local_files(settings.load, root) if settings.load else []
    contents = [xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files]
    return fingerprint(TOKENIZER_VERSION, corpus_fingerprints, contents)


def must_reload(settings: TokenizerSettings, stored: Facts) -> bool:
    """Whether release 0.1.0 loaded this tokenizer. It read less of the config, so a build loads it once more."""
    return bool(settings.load) and not stored.config
