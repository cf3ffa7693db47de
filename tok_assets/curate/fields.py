"""The stored fields of a part, as Arrow columns."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus, Part
from tok_assets.errors import UserError, listing, printable
from tok_assets.sources.columns import kind_of, names_in

Kinds = dict[str, str | None]  # Each field's kind, as `kind_of` gives it.


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


_TYPES: dict[str | None, tuple[Any, Callable[[Any], Any]]] = {
    "int": (pa.int64(), int),
    "float": (pa.float64(), float),
    "bool": (pa.bool_(), lambda value: str(value).strip().lower() == "true"),
    "text": (pa.string(), _as_text),
    "nested": (None, lambda value: value),
    None: (pa.null(), lambda value: value),
}


def kinds_of(corpus: Corpus, fields: Iterable[str], key: str, built_in: tuple[str, ...]) -> Kinds:
    """Return each field's kind, and raise for one that no record has. `key` is the setting that names the fields."""
    tally, kinds = corpus.tally, Kinds()
    for field in fields:
        if field not in corpus.manifest.fields:
            raise UserError(f"`{corpus.name}` was read without the field `{field}`. Run `tok-assets refresh`.")
        kinds[field], names = kind_of(field, tally), sorted({*names_in(tally), *built_in})
        if not kinds[field] and field not in names:
            raise UserError(
                f"{key}: no record of `{corpus.name}` has a field `{field}`. There are: {listing(names, 40)}. "
                "A rule for one corpus goes under [corpus.NAME]."
            )
    return kinds


def field_columns(folder: Path, part: Part, kinds: Kinds) -> dict[str, pa.Array]:
    rows = part.fields(folder) if kinds else []
    columns = {}
    for field, kind in kinds.items():
        arrow_type, convert = _TYPES[kind]
        values = [None if (value := row.get(field)) is None else convert(value) for row in rows]
        columns[field] = pa.array(values, arrow_type)
    return columns


def origin_columns(folder: Path, part: Part) -> dict[str, pa.Array]:
    files, lines = [], []
    for span in part.spans:
        index, names = segments.read_index(folder, span)
        index = index[segments.kept_of(span)]
        files.append(pa.array([printable(name) for name in os.fsdecode(names).split("\0")]).take(index["file"]))
        lines.append(span.first_line + index["line"])
    return {"file": pa.concat_arrays(files), "line": pa.array(np.concatenate(lines))}
