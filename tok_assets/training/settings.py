"""The table `[mix]`, and how a count of tokens is written."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal

from tok_assets.errors import UserError, require

MOST_TOKENS = 10**18  # Positions in a token stream are 64-bit numbers.
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_COUNT = re.compile(r"(\d+(?:_\d+)*|[1-9]\d{0,2}(?:,\d{3})+(?!\s*[a-z]))(\.\d+)?(e\+?\d\d?)?\s*([kmbgt]?)", re.ASCII)


def parse_token_count(value: object, name: str) -> int:
    """A count of tokens, 0 or more, from a number or from text such as "10B", "1.5M" or "1e6". `name` is its key."""
    if match := _COUNT.fullmatch(str(value).strip().lower()):
        *digits, suffix = match.groups("")
        count = Decimal("".join(digits).replace(",", "")) * _FACTORS[suffix]
        if count <= MOST_TOKENS and count == int(count):
            return int(count)
    raise UserError(f'`{name}` is {value!r:.80}. Make it a whole number of tokens, such as 1000000, "500M" or "10B".')


@dataclass(frozen=True)
class MixSettings:
    weights: dict[str, float] | None = None  # None takes every training corpus, in proportion to its size.
    tokens: int | float | str | None = None
    max_epochs: float | None = None

    def __post_init__(self) -> None:
        for name, weight in (self.weights or {}).items():
            require(0 <= weight < math.inf, f"the weight of `{name}` is {weight}; make it a number, 0 or more")
        require(
            self.weights is None or any(self.weights.values()),
            "no corpus has a weight above 0. Give each its share, as in weights = { web = 0.7, code = 0.3 }",
        )
        object.__setattr__(self, "tokens", self.budget)  # "1M" and 1e6 then have the same fingerprint.
        require(self.tokens != 0, "`tokens` is 0. Raise it, or leave it out to take all that fits without repeats")
        require(self.max_epochs is None or 0 < self.max_epochs < math.inf, "`max_epochs` must be a number above 0")

    @property
    def enabled(self) -> bool:
        return self != MixSettings()

    @property
    def budget(self) -> int | None:
        return None if self.tokens is None else parse_token_count(self.tokens, "tokens")
