"""Reading a `tokens` or `adaptive` file. `TokenFile` is a whole file, and `Documents` a selection from one."""

import hashlib
import operator
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import numpy.typing as npt

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.ranges import Ranges, batches
from tok_assets.training.batches import NOT_LEARNED, Flags
from tok_assets.training.embedded import EmbeddedTokenizer
from tok_assets.training.examples import SHORT_SHARE, ExampleCutter
from tok_assets.training.mapped import MappedFile
from tok_assets.training.origins import Origins
from tok_assets.training.padded import Padded, padded_batches
from tok_assets.training.windows import Windows

REQUIRED_DATASETS = ("tokens", "docs", "hashes", "tokenizer")
ADAPTIVE_DATASETS = ("map", "inverse", "cutoffs")
VALIDATION_SHARE = 0.01


class Documents:
    """Documents of one file, in the file's order.

    A document's index is its place among these documents, and its number is its place in the file. `chosen` holds
    the numbers. Where a split cuts one long document in two, `omitted` is the span of `tokens` that went to the
    other side, and that document has a range of `chosen` to itself.
    """

    is_validation_side = False

    def __init__(self, file: "TokenFile", chosen: Ranges, omitted: tuple[int, int] | None = None) -> None:
        self._file, self._chosen, self._omitted = file, chosen, omitted

    @property
    def file(self) -> "TokenFile":
        return self._file

    def __len__(self) -> int:
        return self._chosen.size

    def __getitem__(self, index: int) -> Ids:
        """A document's ids without separator or start token, as a read-only view of the file."""
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no document {index}: {self.file.path} has {len(self):,} here.")
        return self._document(index % len(self))

    def __iter__(self) -> Iterator[Ids]:
        tokens = self.file.tokens
        for indices in batches(len(self), 4096):
            starts, stops = self.spans(indices)
            yield from (tokens[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.file.path}: {len(self):,} documents, {self.n_tokens:,} tokens>"

    def text(self, index: int) -> str:
        """A document, decoded. Only decoding needs the tokenizers package."""
        return self.file.decode(self[index])

    def origin(self, index: int) -> dict[str, Any]:
        """A document's `file` and `line`, and the fields that `keep_fields` names."""
        self[index]  # This raises if there is no such document.
        return self.file.origins[int(self.numbers(np.array([index % len(self)]))[0])]

    def learned(self, index: int) -> Flags:
        """For each of a document's ids, whether it is to be learned. Of a text, all are."""
        ids, mask = self[index], self.file.mask
        start = int(self.spans(np.array([index % len(self)]))[0][0])
        return np.ones(len(ids), np.bool_) if mask is None else mask[start : start + len(ids)].view(np.bool_)

    def windows(self, length: int, *, doc_ids: bool = False) -> Windows:
        """The token stream as `(inputs, targets)` of `length` ids, with `doc_ids` and `positions` on request."""
        return Windows(self, length, doc_ids)

    def padded(self, length: int, *, batch_size: int = 1024, pad: int | None = None) -> Iterator[Padded]:
        """Batches of `(ids, lengths)`: one document a row, cut or padded to `length`."""
        return padded_batches(self, length, batch_size, self.file.pad if pad is None else pad)

    def examples(self, max_seq_len: int, *, seed: int = 0, short_share: float = SHORT_SHARE) -> Iterator[Int64s]:
        """Masked-LM examples, `[CLS] ... [SEP]`, which together hold every id of every document once."""
        cutter = ExampleCutter(self.file, max_seq_len, seed, short_share)
        return (example for ids in self for example in cutter.cut(ids))

    @property
    def n_tokens(self) -> int:
        """The number of tokens, with separators and start tokens."""
        return self.stream.size

    def numbers(self, indices: Int64s) -> Int64s:
        """The numbers that these documents have in the file."""
        return self._chosen[indices]

    def indices(self, numbers: Int64s) -> Int64s:
        """The indices here of the documents with these numbers in the file."""
        return self._chosen.numbers_at(numbers)

    def extents(self, indices: Int64s) -> tuple[Int64s, Int64s]:
        """Where these documents start and stop in the file's `tokens`, with their separators and start tokens."""
        numbers = self.numbers(indices)
        return self._extents(numbers, numbers + 1)

    def spans(self, indices: Int64s) -> tuple[Int64s, Int64s]:
        """Where these documents' own ids start and stop in the file's `tokens`."""
        numbers = self.numbers(indices)
        starts, stops = self._extents(numbers, numbers + 1)
        return np.maximum(starts, self.file.docs[numbers] + self.file.n_leading), stops

    @cached_property
    def stream(self) -> Ranges:
        """The ranges of the file's `tokens` that these documents take up."""
        return Ranges(*self._extents(self._chosen.starts, self._chosen.stops))

    @property
    def identity(self) -> str:
        """A hash of the file's content and of the selection from it. It does not depend on the file's path."""
        digest = hashlib.sha256(self.file.fingerprint.encode())
        digest.update(np.stack([self.stream.starts, self.stream.stops]).tobytes())
        return digest.hexdigest()[:32]

    def _document(self, index: int) -> Ids:
        starts, stops = self.spans(np.array([index]))
        return self.file.tokens[starts[0] : stops[0]]

    def _extents(self, first: Int64s, beyond: Int64s) -> tuple[Int64s, Int64s]:
        """Where runs of the file's documents start and stop in its `tokens`."""
        docs = self.file.docs
        starts, stops = docs[first], docs.take(beyond, mode="clip")
        stops[beyond == len(docs)] = len(self.file.tokens)
        if self._omitted:
            low, high = self._omitted
            starts[starts == low], stops[stops == high] = high, low
        return starts, stops


class TokenFile(Documents):
    """A `tokens` or `adaptive` file, memory-mapped. It shows the version that it opened for as long as it lives."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if self.path.is_dir():
            raise UserError(f"{path} is a folder. Name one .h5 file in it; a Loader also takes a list of them.")
        self.mapped = MappedFile(self.path, (*REQUIRED_DATASETS, *ADAPTIVE_DATASETS, "mask"))
        places, attributes = self.mapped.places, self.mapped.attributes
        self.train_on = str(attributes.get("train_on", ""))  # Only conversations have it, and with it a mask.
        if missing := [name for name in (*REQUIRED_DATASETS, *["mask"] * bool(self.train_on)) if name not in places]:
            raise UserError(f"{path} has no `{missing[0]}`. Open a file in the build's tokens/ or adaptive/ folder.")
        self.separator = int(attributes["separator"])
        self.bos = int(attributes["bos"])
        self.n_leading = 1 if self.bos < 0 else 2  # The ids in front of each document.
        self.vocab_size = int(attributes["vocab_size"])
        self.vocabulary = str(attributes["vocabulary"])
        self.fingerprint = str(attributes["fingerprint"])
        self.split = str(attributes["split"])
        self.family = str(attributes["family"])
        self.is_adaptive = "inverse" in places
        self._chosen, self._omitted = Ranges.below(places["docs"].length), None

    @property
    def file(self) -> Self:
        return self

    @property
    def tokens(self) -> Ids:
        return self.mapped["tokens"]

    @property
    def docs(self) -> Int64s:
        return self.mapped["docs"]

    @property
    def hashes(self) -> npt.NDArray[np.uint64]:
        return self.mapped["hashes"]

    @property
    def mask(self) -> npt.NDArray[np.uint8] | None:
        """For conversations, 1 where the token at that place of `tokens` is to be learned. Text has no mask."""
        return self.mapped["mask"] if self.train_on else None

    @property
    def map(self) -> Ids:
        return self._adaptive("map")

    @property
    def inverse(self) -> Ids:
        return self._adaptive("inverse")

    @property
    def cutoffs(self) -> list[int]:
        return self._adaptive("cutoffs").tolist()

    @cached_property
    def tokenizer(self) -> EmbeddedTokenizer:
        maps = (self.map, self.inverse) if self.is_adaptive else (None, None)
        return EmbeddedTokenizer(self.mapped["tokenizer"].tobytes(), *maps)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.path, self.hashes)

    def decode(self, ids: npt.ArrayLike) -> str:
        """The text of any ids as they stand in this file, such as a window or labels, whose -100 is passed over."""
        array = np.asarray(ids, np.int64)
        array = array[array != NOT_LEARNED] if array.ndim == 1 else array
        if array.ndim != 1 or (array < 0).any():
            raise UserError("`decode` takes one row of ids, none of them negative. Decode a batch row by row.")
        return self.tokenizer.decode(array)

    def special_id(self, spelling: str) -> int:
        """The id in this file of a special token, such as "[MASK]"."""
        token_id = self.tokenizer.special_id(spelling)
        if token_id is None:
            raise UserError(f"{self.path}: the tokenizer has no special token {spelling!r}. Check its `added_tokens`.")
        return token_id

    @property
    def pad(self) -> int:
        """The tokenizer's padding id, or else the separator."""
        return self.separator if self.tokenizer.pad is None else self.tokenizer.pad

    def hold_out(
        self, share: float = VALIDATION_SHARE, *, by: Literal["hash", "tail"] = "hash"
    ) -> tuple[Documents, Documents]:
        """`(train, validation)`. The latter is the source's own held-out corpus, or else `share` of this one."""
        from tok_assets.training.split import hold_out  # That module imports this one.

        return hold_out(self, share, by)

    def close(self) -> None:
        self.mapped.close()
        self.__dict__.pop("tokenizer", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("tokenizer", "origins")}

    def _document(self, index: int) -> Ids:
        """In a whole file an index is a number. Skipping the arithmetic on ranges makes this ten times as fast."""
        docs = self.docs
        return self.tokens[docs[index] + self.n_leading : docs[index + 1] if index + 1 < len(docs) else None]

    def _adaptive(self, name: str) -> Ids:
        if not self.is_adaptive:
            raise UserError(f"{self.path} holds plain ids and has no `{name}`. Open adaptive/{self.path.name}.")
        return self.mapped[name]


def require_one_vocabulary(files: Sequence[TokenFile]) -> None:
    for file in files[1:]:
        if file.vocabulary != files[0].vocabulary:
            raise UserError(
                f"{files[0].path} and {file.path} have different vocabularies, so an id means one thing in the first "
                "and another in the second. Take all files from tokens/ or all from adaptive/ of one build; "
                "if they are, run `tok-assets build`, or `tok-assets clean` if the source of one is gone."
            )
