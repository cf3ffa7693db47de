"""What a loader is asked to read: its sources, opened and checked, and the weight of each."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from tok_assets.errors import UserError
from tok_assets.training.arguments import one_of
from tok_assets.training.mixture import Mixture
from tok_assets.training.order import Order
from tok_assets.training.packed import PackedRows
from tok_assets.training.reader import Documents, TokenFile, require_one_vocabulary
from tok_assets.training.windows import Windows

OneSource = str | os.PathLike[str] | Documents
AnySources = OneSource | Iterable[OneSource] | Mapping[Any, float]
Rows = Windows | PackedRows


@dataclass(frozen=True)
class Sources:
    documents: list[Documents]
    weights: list[float] | None  # Each source's share of the tokens.
    mixture: Mixture | None = None

    def order(self, rows: Sequence[Rows], seed: int, shuffle: bool) -> Order:
        """The order of a run that starts with these sources, each of which is cut into its `rows`."""
        sizes, weights = tuple(map(len, rows)), self.weights
        packed = [each for each in rows if isinstance(each, PackedRows)]
        if weights and self.mixture:
            # Where `overlong` leaves tokens out, the whole mixture shrinks, so that its shares and epochs still hold.
            kept = min((each.n_tokens / each.documents.n_tokens for each in packed if each.n_tokens), default=1)
            portions = self.mixture.corpora.values()
            weights = [each.n_rows_for(round(p.tokens * kept)) for each, p in zip(rows, portions, strict=True)]
        elif weights and packed:  # A source whose rows hold more padding needs more rows for its share of the tokens.
            weights = [w * len(each) / max(1, each.n_tokens) for w, each in zip(weights, packed, strict=True)]
        for given, weight, each in zip(self.weights or (), weights or (), rows, strict=False):
            if given and not (weight and len(each)):
                raise UserError(_too_few_tokens(each))
        if weights and self.mixture:
            epoch_size = int(sum(weights))
        else:
            epoch_size = sum(size for size, weight in zip(sizes, weights or sizes, strict=True) if weight)
        return Order(
            sizes,
            tuple(weights) if weights else None,
            epoch_size,
            seed,
            shuffle,
            weights_are_counts=bool(self.mixture),
            in_turns=bool(packed) and shuffle,
            groups=[each.group_sizes for each in packed],
        )


def open_sources(sources: AnySources, weights: Sequence[float] | None, ids: Literal["plain", "adaptive"]) -> Sources:
    one_of(("plain", "adaptive"), ids=ids)
    if weights is not None and (isinstance(sources, Mapping) or _is_mixture(sources)):
        raise UserError("These sources bring their own weights. Leave `weights` out.")
    if isinstance(sources, str | os.PathLike) and _is_mixture(sources):
        mixture = Mixture.read(Path(sources))
        files = list(mixture.open(Path(sources).parent, ids).values())
        require_one_vocabulary(files)
        portions = mixture.corpora.values()
        is_everything_once = not mixture.settings.weights and all(portion.epochs == 1 for portion in portions)
        shares = None if is_everything_once else [portion.share for portion in portions]
        return Sources(list(files), shares, mixture)
    if isinstance(sources, set | frozenset):
        raise UserError("The sources are a set, whose order differs from one process to the next. Pass a list.")
    if isinstance(sources, Mapping):
        weights = list(sources.values())
    is_one = isinstance(sources, str | Documents) or not isinstance(sources, Iterable)
    opened = [_open(source) for source in ([sources] if is_one else sources)]  # type: ignore[union-attr]
    if not opened:
        raise UserError("The loader has no sources. Pass the path of a tokens or adaptive file, or a list of them.")
    require_one_vocabulary([source.file for source in opened])
    if ids == "adaptive" and not opened[0].file.is_adaptive:
        raise UserError(f'ids="adaptive" is for a mixture. For one corpus, pass adaptive/{opened[0].file.path.name}.')
    _refuse_leaks(opened)
    return Sources(opened, None if weights is None else _checked_weights(weights, len(opened)))


def _is_mixture(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix == ".json"


def _open(source: object) -> Documents:
    if isinstance(source, Documents):
        return source
    if _is_mixture(source):
        raise UserError(f"{source} would be one source among others. Pass a mixture alone, not in a list or dict.")
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"{source!r:.80} is not a source. Pass a path, an open file or one side of a split.")
    return TokenFile(source)


def _refuse_leaks(sources: Sequence[Documents]) -> None:
    held_out = [source.file for source in sources if source.file.split != "train"]
    if 0 < len(held_out) < len(sources):
        raise UserError(
            f"{held_out[0].path} is {held_out[0].split} data and would be mixed into training data. "
            "Give it a loader of its own."
        )
    trained = {source.file.fingerprint for source in sources if not source.is_validation_side}
    for source in sources:
        if source.is_validation_side and source.file.fingerprint in trained:
            raise UserError(
                f"The validation side of {source.file.path} would be mixed into its training data. "
                "Write `train, validation = file.hold_out()`, and give each a loader of its own."
            )


def _checked_weights(weights: object, n_sources: int) -> list[float]:
    listed = list(weights) if isinstance(weights, Iterable) and not isinstance(weights, Mapping | set) else []
    numbers = [float(weight) for weight in listed if isinstance(weight, Real) or hasattr(weight, "item")]
    if not (len(listed) == len(numbers) == n_sources and all(0 <= n < math.inf for n in numbers) and any(numbers)):
        raise UserError(
            f"The weights are {weights!r:.200}. Give {n_sources} number(s), none below 0 and not all 0: "
            "as a list in the order of the sources, or by passing the sources as a dict, {source: weight}."
        )
    return numbers


def _too_few_tokens(rows: Rows) -> str:
    path, n_tokens = rows.documents.file.path, rows.documents.n_tokens
    if len(rows):
        return f"The mixture gives {path} less than one row of {rows.length:,} tokens. Raise its weight or `tokens`."
    if isinstance(rows, PackedRows):
        return f"{path} has a weight, but no document that fits a row of {rows.length:,}. Split them, or leave it out."
    return (
        f"{path} has a weight, but its {n_tokens:,} tokens are too few for one window of {rows.length:,}. "
        "Lower `length`, or leave it out."
    )
