"""Shuffled batches of windows from one or several corpora, for any number of ranks, resumable at every step."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Int64s
from tok_assets.training.arguments import at_least
from tok_assets.training.order import Order
from tok_assets.training.reader import Documents, TokenFile, require_one_vocabulary
from tok_assets.training.windows import AnyBatch, Windows, as_batch

if TYPE_CHECKING:
    from tok_assets.training.pytorch import TorchLoader

Source = str | os.PathLike[str] | Documents

STATE_VERSION = 1  # Rises if the same settings ever give another order.
PLANNED_WINDOWS = 8192  # Working out the order for many batches at once spreads numpy's cost per call.


class Step(NamedTuple):
    """One batch of one rank: each row's source and window, and the position that all ranks go on from."""

    sources: Int64s
    windows: Int64s
    next_position: int


class BatchReader:
    """Turns a step into a batch. It holds no state, so any worker can do any step."""

    def __init__(self, windows: Sequence[Windows]) -> None:
        self._windows = windows

    def __getitem__(self, step: Step) -> AnyBatch:
        if len(self._windows) == 1:
            return as_batch(*self._windows[0].read(step.windows))
        columns: list[Any] = []
        for source in set(step.sources.tolist()):
            rows = step.sources == source
            parts = self._windows[source].read(step.windows[rows])
            columns = columns or [np.empty((len(rows), part.shape[1]), part.dtype) for part in parts]
            for column, part in zip(columns, parts, strict=True):
                column[rows] = part
        return as_batch(*columns)


class Loader:
    """Yields `(inputs, targets)`, int64 arrays of shape (batch_size, length).

    A `for` loop runs from where the loader stands to the end of the epoch; the next one runs the next
    epoch, in a new order. All ranks walk one order, and each takes its own slice of every step.
    docs/training.md describes the arguments.
    """

    def __init__(
        self,
        sources: Source | Iterable[Source],
        length: int,
        batch_size: int,
        *,
        weights: Sequence[float] | None = None,
        seed: int = 0,
        shuffle: bool = True,
        doc_ids: bool = False,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        at_least(1, batch_size=batch_size)
        at_least(0, seed=seed)
        self.sources = _open_sources(sources)
        self.length, self.batch_size, self.drop_last = length, batch_size, drop_last
        self.rank, self.world_size = _place_among_ranks(rank, world_size)
        windows = [source.windows(length, doc_ids=doc_ids) for source in self.sources]
        self.reader = BatchReader(windows)
        self._order = Order(tuple(map(len, windows)), _checked_weights(weights, windows), int(seed), bool(shuffle))
        self._epoch_size = self._order.epoch_size
        self._fewest_rows = batch_size if drop_last else 1
        if self._epoch_size < self._fewest_rows * self.world_size:
            raise UserError(
                f"{sum(source.n_tokens for source in self.sources):,} tokens give {self._epoch_size:,} windows of "
                f"{length:,}, and one step on {self.world_size} rank(s) needs {self._fewest_rows * self.world_size:,}. "
                "Lower `length`, or use more data (for a validation split, a larger share)."
            )
        self.position = 0  # Windows gone by since the start of the run, on all ranks together.

    @property
    def epoch(self) -> int:
        return self.position // self._epoch_size

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        n_full, n_left = divmod(self._epoch_size // self.world_size, self.batch_size)
        return n_full + (n_left >= self._fewest_rows)

    def __iter__(self) -> Iterator[AnyBatch]:
        for step in self.steps():
            batch = self.reader[step]
            self.position = step.next_position
            yield batch

    def __getitem__(self, index: object) -> NoReturn:
        raise UserError(
            "A DataLoader that wraps a Loader cannot keep its place. Call `loader.torch(num_workers=2)`, "
            "which makes one that does."
        )

    def torch(self, **options: Any) -> "TorchLoader":
        """A `torch.utils.data.DataLoader` of these batches, with options such as num_workers and pin_memory."""
        try:
            from tok_assets.training.pytorch import TorchLoader
        except ModuleNotFoundError as error:
            raise UserError(f"This needs PyTorch ({error}). Run `pip install torch`.") from None
        return TorchLoader(self, **options)

    def steps(self) -> Iterator[Step]:
        """The rest of this epoch, without moving the loader."""
        position, end = self.position, (self.epoch + 1) * self._epoch_size
        while (n_rows := min(self.batch_size, (end - position) // self.world_size)) >= self._fewest_rows:
            stride = n_rows * self.world_size
            n_steps = min((end - position) // stride, math.ceil(PLANNED_WINDOWS / n_rows))
            firsts = position + self.rank * n_rows + stride * np.arange(n_steps)
            sources, windows = self._order[(firsts[:, None] + np.arange(n_rows)).ravel()]
            for row in range(0, len(windows), n_rows):
                position += stride
                yield Step(sources[row : row + n_rows], windows[row : row + n_rows], self._settled(position))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as plain values. It is the same on every rank."""
        return {
            "version": STATE_VERSION,
            "position": int(self.position),
            "vocabulary": self.sources[0].file.vocabulary,
            "data": [source.identity for source in self.sources],
            "length": int(self.length),
            "weights": self._order.weights and list(self._order.weights),
            "seed": self._order.seed,
            "shuffle": self._order.shuffle,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place. The number of ranks, the batch size and the workers may have changed."""
        own = self.state_dict()
        start_anew = "or leave the loader's state out to start the data anew"
        if state.get("version") != STATE_VERSION or own.keys() - state.keys():
            raise UserError(f"This is not a state of this release's Loader. Pass its state_dict(), {start_anew}.")
        if state["vocabulary"] != own["vocabulary"]:
            raise UserError(
                "The state was saved with another vocabulary, so the model has learnt other ids. Read the files that "
                "the run began with, or rebuild them: `load` pins the tokenizer and rank map kept in history/."
            )
        if list(state["data"]) != own["data"]:
            changed = [str(source.file.path) for source in self.sources if source.identity not in state["data"]]
            raise UserError(
                f"The data has changed since the state was saved ({', '.join(changed) or 'the list of sources'}). "
                f"Use the files, their order and the split that the run began with, {start_anew}."
            )
        for name in "length", "weights", "seed", "shuffle":
            if state[name] != own[name]:
                raise UserError(
                    f"The state was saved with {name}={state[name]}, not {own[name]}. Pass that, {start_anew}."
                )
        self.position = self._settled(int(state["position"]))

    def _settled(self, position: int) -> int:
        """Windows too few for one more step on every rank are passed over, so that no rank waits for another."""
        n_left = -position % self._epoch_size
        return position + n_left if n_left < self._fewest_rows * self.world_size else position


def _open_sources(sources: Source | Iterable[Source]) -> list[Documents]:
    listed = [sources] if isinstance(sources, str | os.PathLike | Documents) else sources
    opened = [source if isinstance(source, Documents) else TokenFile(source) for source in listed]
    if not opened:
        raise UserError("The loader has no sources. Pass the path of a tokens or adaptive file, or a list of them.")
    files = [source.file for source in opened]
    require_one_vocabulary(files)
    held_out = [file for file in files if file.split != "train"]
    if 0 < len(held_out) < len(files):
        raise UserError(
            f"{held_out[0].path} is {held_out[0].split} data and would be mixed into training data. "
            "Give it a loader of its own."
        )
    return opened


def _checked_weights(weights: Sequence[float] | None, windows: Sequence[Windows]) -> tuple[float, ...] | None:
    if weights is None:
        return None
    if len(weights) != len(windows) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise UserError(f"`weights` is {weights}. Give {len(windows)} number(s), none below 0 and not all 0.")
    for weight, source in zip(weights, windows, strict=True):
        if weight and not len(source):
            raise UserError(
                f"{source.documents.file.path} has a weight, but its {source.documents.n_tokens:,} tokens are too "
                f"few for one window of {source.length:,}. Lower `length`, or leave it out."
            )
    return tuple(map(float, weights))


def _place_among_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed or its launcher: else all ranks would read the same batches."""
    if rank is None and world_size is None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        else:
            rank, world_size = 0, 1
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UserError(f"`rank` is {rank} and `world_size` {world_size}. Give both, with 0 <= rank < world_size.")
    return rank, world_size
