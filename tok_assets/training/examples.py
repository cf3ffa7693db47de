"""Examples for masked language models."""

import random
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.training.arguments import at_least

if TYPE_CHECKING:
    from tok_assets.training.reader import TokenFile

SHORT_SHARE = 0.05


class ExampleCutter:
    """Cuts documents into `[CLS] ... [SEP]`. A share is cut short, so that a model also learns short inputs."""

    def __init__(self, file: "TokenFile", max_seq_len: int, seed: int, short_share: float = SHORT_SHARE) -> None:
        at_least(3, max_seq_len=max_seq_len)
        at_least(0, seed=seed)
        if not 0 <= short_share <= 1:
            raise UserError(f"`short_share` is {short_share!r}. Make it a share from 0 to 1, such as 0.05.")
        start, end = file.tokenizer.frame
        if start is None:
            start = file.separator if file.bos < 0 else file.bos
        self._start, self._end = start, file.separator if end is None else end
        self._room, self._short_share = max_seq_len - 2, short_share
        self._random = random.Random(int(seed)).random  # Python keeps only this method's values stable.

    def cut(self, ids: Ids) -> Iterator[Int64s]:
        while len(ids):
            n_ids = min(len(ids), self._draw_length())
            example = np.empty(n_ids + 2, np.int64)
            example[0], example[1:-1], example[-1] = self._start, ids[:n_ids], self._end
            ids = ids[n_ids:]
            yield example

    def _draw_length(self) -> int:
        if self._random() < self._short_share:
            return 1 + int(self._random() * (self._room - 1))
        return self._room
