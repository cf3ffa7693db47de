"""A Loader inside PyTorch's DataLoader. The only module that imports torch."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from tok_assets.errors import UserError
from tok_assets.training.loader import Loader, Step

FIXED_OPTIONS = {"batch_size", "batch_sampler", "drop_last", "in_order", "sampler", "shuffle"}


class _Steps:
    """The sampler. It runs in the main process, ahead of the batches, and notes where each one leads."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.next_positions: deque[int] = deque()

    def __iter__(self) -> Iterator[Step]:
        self.next_positions.clear()
        for step in self.loader.steps():
            self.next_positions.append(step.next_position)
            yield step

    def __len__(self) -> int:
        return len(self.loader)


class TorchLoader(DataLoader):  # type: ignore[misc]
    """Moves the loader as batches are handed out, not as workers fetch them, so its state is always exact."""

    def __init__(self, loader: Loader, **options: Any) -> None:
        if fixed := sorted(FIXED_OPTIONS & options.keys()):
            raise UserError(f"The Loader decides the batches and their order. Leave `{fixed[0]}` out of torch().")
        super().__init__(loader.reader, batch_size=None, sampler=_Steps(loader), **options)
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            self.sampler.loader.position = self.sampler.next_positions.popleft()
            yield batch
