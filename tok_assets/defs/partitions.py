"""One partition for each corpus, kept in step with the folder."""

from collections.abc import Callable
from typing import Any

import dagster as dg

from tok_assets.defs.abandoned import UNFINISHED
from tok_assets.defs.names import Names

PARTITION_TAG = "dagster/partition"
RANGE_TAGS = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


class CorpusPartitions(dg.DynamicPartitionsDefinition):
    """Dynamic partitions that need no registration.

    A fresh CI machine has a Dagster instance that knows no keys. `dagster asset materialize` asks
    `validate_partition_key` before anything else, which makes that the place to tell it.
    """

    sync: Callable[[dg.DagsterInstance], None]

    def validate_partition_key(self, partition_key: str, context: Any) -> None:
        if isinstance(instance := context.dynamic_partitions_store, dg.DagsterInstance):
            self.sync(instance)
        super().validate_partition_key(partition_key, context)


def corpus_partitions(names: Names, find_corpora: Callable[[], list[str]]) -> CorpusPartitions:
    partitions = CorpusPartitions(name=names.partitions)
    partitions.sync = lambda instance: sync_partitions(instance, names, find_corpora())
    return partitions


def sync_partitions(instance: dg.DagsterInstance, names: Names, corpora: list[str]) -> None:
    """A range goes by the order in which keys were added, so the keys after a newcomer are added again.

    That would change the range of a run that is under way. Until it ends, newcomers go last and its own keys stay.
    """
    if (known := list(instance.get_dynamic_partitions(names.partitions))) == corpora:
        return
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    in_use = {run.tags.get(tag) for run in runs for tag in (PARTITION_TAG, *RANGE_TAGS)} & set(known)
    kept: list[str] = []
    for key in known:
        if key in in_use or (key in corpora if in_use else [key] == corpora[len(kept) : len(kept) + 1]):
            kept.append(key)
        else:
            instance.delete_dynamic_partition(names.partitions, key)
    if missing := [name for name in corpora if name not in kept]:
        instance.add_dynamic_partitions(names.partitions, missing)


def range_tags(keys: list[str]) -> dict[str, str]:
    """The tags of a run over these partitions, which follow each other in Dagster's order."""
    return {PARTITION_TAG: keys[0]} if len(keys) == 1 else dict(zip(RANGE_TAGS, (keys[0], keys[-1]), strict=True))
