"""One interface to the `tokenizers` library. No other module knows which version is installed.

Version 1.x is a rewrite with other calls, and some fifty times as fast. transformers needs 0.x, so both are supported.
This module is here, and not in tokenizer/, because workers must limit the library's threads.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tok_assets.runtime.memory import return_freed_memory

IS_1X = not tokenizers.__version__.startswith("0.")

_PARALLELISM = "TOKENIZERS_PARALLELISM"  # 0.x reads this variable on every call; 1.x ignores it.


@contextmanager
def panics_as_errors() -> Iterator[None]:
    """A damaged file can make a Rust library panic, and `except Exception` does not catch that."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(str(error)) from None


class Compiled:
    """A tokenizer's JSON, ready for use. Threads may share it.

    A special token's spelling is encoded as ordinary text, unless `parse_special` is set. The library raises plain
    exceptions for JSON that it cannot use, and `encode` raises ValueError for text that it cannot encode.
    """

    @panics_as_errors()
    def __init__(self, json: bytes, *, parse_special: bool = False) -> None:
        self._tokenizer: Any = cast(Any, tokenizers).Tokenizer.from_str(json.decode())
        self._options = {"encode_special_tokens": not parse_special} if IS_1X else {}
        if IS_1X:
            return_freed_memory()  # For XLM-R, parsing leaves 40 MB, and compiling is the peak.
            self._tokenizer = self._tokenizer.compile()
        else:
            self._tokenizer.encode_special_tokens = not parse_special

    @panics_as_errors()
    def encode(self, texts: list[str]) -> list[NDArray[Any]]:
        """The int64 ids of each text, without those that the tokenizer's template adds."""
        if IS_1X:
            encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False, **self._options)
            return [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]  # `.ids` costs 9 times as much.
        try:
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:
            raise ValueError(error) from None
        return [np.array(encoding.ids, np.int64) for encoding in encodings]

    def encode_with_template(self, text: str | tuple[str, str]) -> list[int]:
        """The ids of a text or a pair of texts, with those that the tokenizer's template adds."""
        return self._tokenizer.encode_batch([text], **self._options)[0].ids

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def vocab(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def token_to_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def id_to_token(self, token_id: int) -> str | None:
        return self._tokenizer.id_to_token(token_id)


def use_one_thread() -> Callable[[], object]:
    """Make the library encode on the calling thread alone, in this whole process. Return a function that undoes it."""
    if IS_1X:
        n_threads = tokenizers.get_max_threads()
        tokenizers.set_max_threads(1)
        return lambda: tokenizers.set_max_threads(n_threads)
    earlier, os.environ[_PARALLELISM] = os.environ.get(_PARALLELISM), "false"
    return lambda: os.environ.pop(_PARALLELISM, None) if earlier is None else os.environ.update({_PARALLELISM: earlier})
