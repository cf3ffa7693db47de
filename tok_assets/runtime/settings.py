"""The table `[compute]`."""

from dataclasses import dataclass

from tok_assets.errors import require


@dataclass(frozen=True)
class ComputeSettings:
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        require(self.workers is None or self.workers >= 1, "workers must be at least 1")
