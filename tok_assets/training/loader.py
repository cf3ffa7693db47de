"""Shuffled batches of rows from one or several corpora, for any number of ranks, resumable at every step."""

import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, get_args

import numpy as np

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import places_by_value
from tok_assets.training.arguments import at_least, one_of
from tok_assets.training.batches import NOT_LEARNED, dict_batch, tuple_batch
from tok_assets.training.pace import Pace
from tok_assets.training.packed import PackedRows
from tok_assets.training.packing import Overlong
from tok_assets.training.reader import TokenFile
from tok_assets.training.sources import AnySources, Rows, open_sources
from tok_assets.training.state import STATE_VERSION, Course, resume

if TYPE_CHECKING:
    from tok_assets.training.pytorch import TorchLoader

Packing = Literal["stream", "whole"]

PLANNED_ROWS = 8192  # Working out the order for many batches at once spreads numpy's cost per call.


class Step(NamedTuple):
    """One batch of one rank: each row's source and its index there, and the position that all ranks go on from."""

    sources: Int64s
    indices: Int64s
    next_position: int


@dataclass(frozen=True)
class ExplainedRow:
    corpus: str
    documents: list[int]  # Their numbers in the corpus's file, in the row's order.
    file: TokenFile = field(repr=False, compare=False)

    def texts(self) -> list[str]:
        """The documents in full, of which the row may hold only a piece."""
        return [self.file.text(number) for number in self.documents]

    def origins(self) -> list[dict[str, Any]]:
        """Each document's file, line and fields. It needs `keep_fields`."""
        return [self.file.origin(number) for number in self.documents]


class BatchReader:
    """Turns a step into a batch. It does not know where the run stands, so any worker can do any step."""

    def __init__(self, rows: Sequence[Rows], as_dict: bool) -> None:
        self.rows = rows
        self._readers = [each.dict_columns if as_dict else each.tuple_columns for each in rows]
        self._assemble, self._as_dict = dict_batch if as_dict else tuple_batch, as_dict
        self._masked = [source for source, each in enumerate(rows) if each.documents.file.train_on]

    def __getitem__(self, step: Step) -> Any:
        batch = self._unmasked(step)
        for source in self._masked:
            if len(rows := np.flatnonzero(step.sources == source)):
                targets = batch["labels"] if self._as_dict else batch.targets
                learned = self.rows[source].learned(step.indices[rows], as_dict=self._as_dict)
                targets[rows] = np.where(learned, targets[rows], NOT_LEARNED)
        return batch

    def _unmasked(self, step: Step) -> Any:
        if len(self._readers) == 1:
            return self._assemble(*self._readers[0](step.indices))
        columns: list[Any] = []
        for source, rows in places_by_value(step.sources):
            own_columns = self._readers[source](step.indices[rows])
            columns = columns or [np.empty((len(step.sources), own.shape[1]), own.dtype) for own in own_columns]
            for column, own in zip(columns, own_columns, strict=True):
                column[rows] = own
        return self._assemble(*columns)

    def __getitems__(self, indices: object) -> NoReturn:
        raise UserError(
            "The DataLoader from `loader.torch()` was rebuilt, as by accelerate's skip_first_batches, and would lose "
            "its place. Use it as it is: loading the loader's state already passes over the batches that were seen."
        )


class Loader:
    """Yields `(inputs, targets)`, int64 arrays of shape (batch_size, length), or with `as_dict` a dict of arrays.

    A `for` loop runs from where the loader stands to the end of the epoch; the next one runs the next
    epoch, in a new order. All ranks walk one order, and each takes its own slice of every step.
    docs/training.md describes the arguments.
    """

    def __init__(
        self,
        sources: AnySources,
        length: int,
        batch_size: int,
        *,
        weights: Sequence[float] | None = None,
        ids: Literal["plain", "adaptive"] = "plain",
        packing: Packing | None = None,
        overlong: Overlong | None = None,
        as_dict: bool = False,
        doc_ids: bool = False,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        at_least(1, length=length, batch_size=batch_size)
        at_least(0, seed=seed)
        if as_dict and doc_ids:
            raise UserError("A dict batch has no `doc_ids`: `position_ids` and `cu_seqlens` mark its documents.")
        self._detects_ranks = rank is None and world_size is None
        self.rank, self.world_size = _detected_ranks() if self._detects_ranks else _checked_ranks(rank, world_size)
        self._sources = open_sources(sources, weights, ids)
        self.sources = self._sources.documents
        self.length, self.batch_size, self.drop_last = int(length), int(batch_size), bool(drop_last)
        if packing is None:
            packing = "whole" if any(source.file.train_on for source in self.sources) else "stream"
        self.packing, self.overlong = packing, overlong or ("split" if packing == "whole" else None)
        self.reader = BatchReader(self._cut_into_rows(doc_ids, overlong), as_dict)
        self._first_order = self._sources.order(self.reader.rows, int(seed), bool(shuffle))
        self.course = self._fresh_course()
        self.position = 0  # The rows that have gone by since the start of the run, on all ranks together.

    @property
    def epoch(self) -> int:
        return self.course.order.epoch_at(self.position).number

    @property
    def step(self) -> int:
        """The batches that this rank has had since the start of the run, which is the number of the next one."""
        return self.course.pace.step_at(self.course.order, self.position)

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        self._join_process_group()
        return self.course.pace.n_steps(self.course.order.epoch_size)

    def __iter__(self) -> Iterator[Any]:
        for step in self.steps():
            batch = self.reader[step]
            self.position = step.next_position
            yield batch

    def __getitem__(self, index: object) -> NoReturn:
        raise UserError(
            "A DataLoader that wraps a Loader cannot keep its place. Call `loader.torch(num_workers=2)`, "
            "which makes one that does. For transformers.Trainer, use `tok_assets.dataset`."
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
        self._join_process_group()
        order, pace, position = self.course.order, self.course.pace, self.position
        end = order.epoch_at(position).end
        while end - position >= pace.fewest_rows:
            n_rows = pace.next_batch_size(order, position)
            stride = n_rows * self.world_size
            n_steps = min((end - position) // stride, math.ceil(PLANNED_ROWS / n_rows))
            firsts = position + self.rank * n_rows + stride * np.arange(n_steps)
            sources, indices = order[(firsts[:, None] + np.arange(n_rows)).ravel()]
            for row in range(0, len(indices), n_rows):
                position += stride
                yield Step(sources[row : row + n_rows], indices[row : row + n_rows], pace.settled(position, end))

    def explain(self, step: int, *, rank: int | None = None) -> list[ExplainedRow]:
        """The corpus and the documents in each row of a batch. Steps count from 0 at the start of the run."""
        at_least(0, step=step)
        self._join_process_group()
        rank, _ = _checked_ranks(self.rank if rank is None else rank, self.world_size)
        order, pace = self.course.order, self.course.pace
        if step < pace.first_step:
            raise UserError(
                f"The run's sources, weights, batch size or ranks changed at step {pace.first_step:,}. To explain step "
                f"{step:,}, make the loader as it was then, and load a state from before the change."
            )
        position = pace.position_at(order, step)
        n_rows = pace.next_batch_size(order, position)
        explained = []
        for source, index in zip(*order[position + rank * n_rows + np.arange(n_rows)], strict=True):
            documents = self.sources[source]
            numbers = documents.numbers(self.reader.rows[source].documents_in(index))
            explained.append(ExplainedRow(documents.file.path.stem, numbers.tolist(), documents.file))
        return explained

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as plain values. It is the same on every rank."""
        weights, mixture = self._sources.weights, self._sources.mixture
        return {
            "version": STATE_VERSION,
            "position": int(self.position),
            "vocabulary": self.sources[0].file.vocabulary,
            "data": list(self._identities),
            "length": self.length,
            "weights": weights and list(weights),
            "tokens": mixture.tokens if mixture and weights else None,
            "seed": self._first_order.seed,
            "shuffle": self._first_order.shuffle,
            "packing": self.packing,
            "overlong": self.overlong,
            "course": self.course.to_values(),
        }

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Go on from a saved place. The number of ranks, the batch size and the workers may have changed.

        With `allow_changes`, so may the sources and the weights: each unchanged source goes on from its own position.
        """
        self._join_process_group()
        own, fresh = self.state_dict(), self._fresh_course()
        self.course, self.position = resume(state, own, self._sources, fresh, allow_changes)

    @cached_property
    def _identities(self) -> list[str]:
        return [source.identity for source in self.sources]

    def _cut_into_rows(self, doc_ids: bool, overlong: Overlong | None) -> list[Rows]:
        one_of(get_args(Packing), packing=self.packing)
        if self.overlong is None:
            return [source.windows(self.length, doc_ids=doc_ids) for source in self.sources]
        if self.packing == "stream":
            raise UserError('`overlong` is for packing="whole": a stream is cut at any place. Pass both, or neither.')
        one_of(get_args(Overlong), overlong=self.overlong)
        pad = self.sources[0].file.pad
        return [PackedRows(source, self.length, doc_ids, overlong, pad) for source in self.sources]

    def _fresh_course(self) -> Course:
        order, pace = self._first_order, Pace(self.batch_size, self.world_size, self.drop_last)
        if order.epoch_size < pace.fewest_rows:
            mixture = self._sources.mixture
            n_tokens = mixture.tokens if mixture else sum(source.n_tokens for source in self.sources)
            fix = 'Raise `length` or pass overlong="split"' if self.overlong == "drop" else "Lower `length`"
            raise UserError(
                f"{n_tokens:,} tokens give {order.epoch_size:,} rows of {self.length:,}, and one step on "
                f"{self.world_size} rank(s) needs {pace.fewest_rows:,}. {fix}, or use more data "
                "(for a validation split, a larger share)."
            )
        return Course(order, pace)

    def _join_process_group(self) -> None:
        """A loader that was made before torch's process group takes its rank now, or all ranks would read the same."""
        if self._detects_ranks and (ranks := _process_group_ranks()) and ranks != (self.rank, self.world_size):
            step, (self.rank, self.world_size) = self.step, ranks
            pace = self._fresh_course().pace
            self.position = pace.settled(self.position, self.course.order.epoch_at(self.position).end)
            self.course = replace(self.course, pace=replace(pace, first_step=step, first_position=self.position))


def _process_group_ranks() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _detected_ranks() -> tuple[int, int]:
    """The rank and their number, from torch.distributed or else from the variables that its launcher sets."""
    if ranks := _process_group_ranks():
        return ranks
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _checked_ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return 0, 1


def _checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UserError(f"`rank` is {rank} and `world_size` {world_size}. Give both, with 0 <= rank < world_size.")
    at_least(0, rank=rank, world_size=world_size)
    return int(rank), int(world_size)
