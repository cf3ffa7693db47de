"""One partition for each corpus, kept in step with the folder."""

from collections.abc import Callable
from typing import Any

import dagster as dg

NAME = "tok_assets_corpora"  # Keys that are no corpus get deleted, so it must not be a name that a team uses too.


class CorpusPartitions(dg.DynamicPartitionsDefinition):
    """Dynamic partitions that need no registration.

    A fresh CI machine has a Dagster instance that knows no keys. `dagster asset materialize` asks
    `validate_partition_key` before anything else, which makes that the place to tell it.
    """

    find_names: Callable[[], list[str]]

    def validate_partition_key(self, partition_key: str, context: Any) -> None:
        if isinstance(instance := context.dynamic_partitions_store, dg.DagsterInstance):
            sync_partitions(instance, self.find_names())
        super().validate_partition_key(partition_key, context)


def corpus_partitions(find_names: Callable[[], list[str]]) -> CorpusPartitions:
    partitions = CorpusPartitions(name=NAME)
    partitions.find_names = find_names
    return partitions


def sync_partitions(instance: dg.DagsterInstance, names: list[str]) -> None:
    """A range goes by the order in which keys were added, so those after a newcomer are added again."""
    known = instance.get_dynamic_partitions(NAME)
    n_in_order = 0
    for key in known:
        if n_in_order < len(names) and key == names[n_in_order]:
            n_in_order += 1
        else:
            instance.delete_dynamic_partition(NAME, key)
    if names[n_in_order:]:
        instance.add_dynamic_partitions(NAME, names[n_in_order:])
