"""The table `[curate]`. The rules that look at one corpus alone are keys of `[read]`."""

from dataclasses import dataclass
from typing import Literal

from tok_assets.errors import require


@dataclass(frozen=True)
class CurateSettings:
    keep_held_out_copies: bool = False
    duplicates: Literal["exact", "near"] | None = None
    similarity: float = 0.75
    prefer: tuple[str, ...] = ()
    decontaminate: bool | tuple[str, ...] = False
    ngram: int = 8
    overlap: float = 0.5

    def __post_init__(self) -> None:
        require(0.5 <= self.similarity <= 1, "similarity must be from 0.5 to 1")
        require(1 <= self.ngram <= 64, "ngram must be from 1 to 64")
        require(0 <= self.overlap < 1, "overlap must be at least 0 and below 1, such as 0.5")
