"""Folders of text to exact, current token arrays.

Names are imported on first use, so that reading arrays needs numpy and h5py alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tok_assets.api import build, load_tokenizer, pack, refresh, train_tokenizer
    from tok_assets.defs.wiring import dagster_definitions
    from tok_assets.errors import UserError
    from tok_assets.tokenizer.model import Tokenizer
    from tok_assets.training.dataset import dataset
    from tok_assets.training.loader import Loader
    from tok_assets.training.reader import TokenFile
    from tok_assets.training.reader import TokenFile as open

__version__ = "0.1.0"

__all__ = [
    "Loader",
    "TokenFile",
    "Tokenizer",
    "UserError",
    "build",
    "dagster_definitions",
    "dataset",
    "load_tokenizer",
    "open",
    "pack",
    "refresh",
    "train_tokenizer",
]

_MODULES = {
    "Loader": "training.loader",
    "TokenFile": "training.reader",
    "Tokenizer": "tokenizer.model",
    "UserError": "errors",
    "build": "api",
    "dagster_definitions": "defs.wiring",
    "dataset": "training.dataset",
    "load_tokenizer": "api",
    "pack": "api",
    "refresh": "api",
    "train_tokenizer": "api",
}


def __getattr__(name: str) -> Any:
    name = "TokenFile" if name == "open" else name
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
