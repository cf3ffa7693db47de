"""The table `[adaptive]`."""

from dataclasses import dataclass

from tok_assets.errors import require


@dataclass(frozen=True)
class AdaptiveSettings:
    enabled: bool = True
    load: str | None = None
    clusters: int | None = None
    cutoffs: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(self.clusters is None or 1 <= self.clusters <= 16, "clusters must be from 1 to 16")
        require(not (self.clusters and self.cutoffs), "both `clusters` and `cutoffs` are set; keep one of them")
        rising = all(low < high for low, high in zip((0, *self.cutoffs), self.cutoffs, strict=False))
        require(rising, "cutoffs must be positive and rising, such as [2000, 10000]")
