"""The two jobs. `build` may change what ids mean; `refresh` leaves out the two assets that could."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

WRITES_TAG = {"tok-assets/writes": "yes"}
FITS = ("tokenizer", "rank_map")


def make_jobs(assets: Sequence[dg.AssetsDefinition]) -> list[Any]:
    kept = [asset for asset in assets if asset.key.path[-1] not in FITS]
    jobs = {
        "build": (assets, "Everything, as a clean build of today's inputs would give it. Ids can change."),
        "refresh": (kept, "Brings corpora up to date with the stored tokenizer and rank map. Ids keep their meaning."),
    }
    return [
        dg.define_asset_job(
            name, selection, description=description, tags=WRITES_TAG, executor_def=dg.in_process_executor
        )
        for name, (selection, description) in jobs.items()
    ]


def range_tags(names: list[str]) -> dict[str, str]:
    """The tags of a run over these consecutive partitions."""
    if len(names) == 1:
        return {"dagster/partition": names[0]}
    return {"dagster/asset_partition_range_start": names[0], "dagster/asset_partition_range_end": names[-1]}
