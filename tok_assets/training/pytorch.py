"""A Loader inside PyTorch's DataLoader. Importing this module imports torch."""

import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from tok_assets.errors import UserError
from tok_assets.training.loader import Loader, Step

FIXED_OPTIONS = {"batch_size", "batch_sampler", "drop_last", "in_order", "sampler", "shuffle"}


class _Steps(BatchSampler):  # type: ignore[misc]
    """The sampler. It runs in the main process, ahead of the batches, and notes the position after each one.

    As a BatchSampler, it leads a library that rebuilds the DataLoader to the message in `BatchReader.__getitems__`.
    """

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

    use_stateful_dataloader = True  # accelerate's save_state and load_state then include the loader's state.
    _device = None

    def __init__(self, loader: Loader, **options: Any) -> None:
        if fixed := sorted(FIXED_OPTIONS & options.keys()):
            raise UserError(f"The Loader decides the batches and their order. Leave `{fixed[0]}` out of torch().")
        super().__init__(loader.reader, batch_size=None, sampler=_Steps(loader), **options)
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            self.sampler.loader.position = self.sampler.next_positions.popleft()
            if self._device is not None:
                batch = sys.modules["accelerate.utils"].send_to_device(batch, self._device, self.pin_memory)
            yield batch

    @property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate hands such a DataLoader back as it is. Its own wrapper would shard the batches a second time."""
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """`Accelerator.prepare` sets this at its end. From then on, batches go to the accelerator's device."""
        self._device = sys.modules["accelerate"].PartialState().device
