"""What one project calls things in Dagster. With a prefix, several projects can share Definitions and an instance."""

import re
from dataclasses import dataclass

import dagster as dg

from tok_assets.errors import require


@dataclass(frozen=True)
class Names:
    prefix: str = ""

    def __post_init__(self) -> None:
        is_valid = re.fullmatch(r"\w*", self.prefix, re.ASCII) is not None
        require(is_valid, f"The prefix {self.prefix!r} can hold only letters, digits and underscores")

    def __call__(self, name: str) -> str:
        """The name of a job, a sensor, a resource or the like."""
        return f"{self.prefix}_{name}" if self.prefix else name

    def asset(self, stage: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, stage] if self.prefix else stage)

    @property
    def partitions(self) -> str:
        return self("tok_assets_corpora")  # Keys that are no corpus get deleted, so a team must not use this name.

    @property
    def writer(self) -> str:
        return self("tok_assets")

    @property
    def io_manager(self) -> str:
        return self("tok_assets_io")

    @property
    def writes_tag(self) -> dict[str, str]:
        return {"tok-assets/writes": self.prefix or "yes"}
