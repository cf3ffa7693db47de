"""Rows as a map-style dataset, for trainers that shuffle, shard and batch by themselves."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tok_assets.training.batches import DictBatch, borders_of
from tok_assets.training.loader import Loader, Packing, Step
from tok_assets.training.packed import PackedRows
from tok_assets.training.packing import Overlong
from tok_assets.training.sources import AnySources

ROW_KEYS = "input_ids", "labels", "position_ids"


class RowDataset:
    """The rows of a loader's first epoch, each a dict of `input_ids`, `labels` and `position_ids`."""

    def __init__(self, loader: Loader) -> None:
        self._order, self._reader = loader.course.order, loader.reader
        for rows in self._reader.rows:
            if isinstance(rows, PackedRows):
                rows.most_plans = len(rows.group_sizes)  # A trainer's sampler jumps between all groups.

    def __len__(self) -> int:
        return self._order.epoch_size

    def __getitem__(self, index: int) -> DictBatch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[DictBatch]:
        """torch's DataLoader asks for a batch's rows through this, in one call."""
        positions = np.array([range(len(self))[index] for index in indices])
        batch = self._reader[Step(*self._order[positions], next_position=0)]
        return [{key: batch[key][row] for key in ROW_KEYS} for row in range(len(positions))]

    @staticmethod
    def collate(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """A batch in which transformers sees the documents' borders. It would not with an `attention_mask`."""
        import torch

        batch = {key: torch.from_numpy(np.stack([row[key] for row in rows])) for key in rows[0]}
        if "position_ids" in batch:  # Trainer removes what its model does not take.
            borders = torch.from_numpy(borders_of((opens := batch["position_ids"] == 0).numpy()))
            # With FlashAttention, transformers reads `position_ids` only in a batch of one row. Else it needs these.
            batch |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), borders)
            batch |= dict.fromkeys(("max_length_q", "max_length_k"), int(borders.diff().max()))
            # Convolutions and recurrent layers read each token's sequence from this.
            batch["seq_idx"] = (opens.flatten().cumsum(0) - 1).int().view_as(opens)
        return batch


def dataset(
    sources: AnySources,
    length: int,
    *,
    weights: Sequence[float] | None = None,
    ids: Literal["plain", "adaptive"] = "plain",
    packing: Packing | None = None,
    overlong: Overlong | None = None,
    seed: int = 0,
) -> RowDataset:
    """A dataset for `transformers.Trainer`; pass its `collate` as `data_collator`. The arguments are the Loader's."""
    options: dict[str, Any] = {"weights": weights, "ids": ids, "packing": packing, "overlong": overlong, "seed": seed}
    return RowDataset(Loader(sources, length, 1, as_dict=True, rank=0, world_size=1, **options))
