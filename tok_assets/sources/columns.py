"""The fields of a record that are stored beside its text, for `where` and `keep_fields`.

A field has one type in a whole corpus, so that no result depends on where a part ends. The readers tally the kinds of
value that they meet, and the names of the fields that there are, for the message about a misspelled one.
"""

import decimal
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

Columns = dict[str, list[Any]]

_KINDS = {bool: "bool", int: "int", float: "float", decimal.Decimal: "float", list: "nested", dict: "nested"}
_CELL_KINDS = {
    "int": re.compile(r"0|-?[1-9][0-9]{0,17}"),  # A leading zero, as in a postal code, makes it text.
    "float": re.compile(r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]{1,3})?|[1-9][eE][-+][0-9]{1,3})"),
    "bool": re.compile("true|false", re.IGNORECASE),
}
_MOST_NAMES = 200  # Some files use ids as keys, and so have no end of field names.


def value_at(record: Any, field: str) -> Any:
    """A field or dotted path of a record, or None if the record lacks it."""
    if isinstance(record, dict) and record.get(field) is not None:
        return record[field]
    for key in field.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def columns_of_records(records: Sequence[Any], fields: Sequence[str], tally: Counter[str]) -> Columns:
    columns = {field: [value_at(record, field) for record in records] for field in fields}
    for field, values in columns.items():
        kinds = {_KINDS.get(kind, "text") for kind in set(map(type, values)) - {type(None)}}
        if "int" in kinds and any(type(value) is int and abs(value) >> 63 for value in values):
            kinds.add("text")
        tally.update(f"kind {kind} {field}" for kind in kinds)
    return columns


def columns_of_cells(rows: Sequence[Sequence[str]], fields: Sequence[str], tally: Counter[str]) -> Columns:
    """A table's cells stay as they are written, and their kinds go by their looks. An empty cell is null."""
    columns = {field: [row[at] or None for row in rows] for at, field in enumerate(fields)}
    for field, cells in columns.items():
        for cell in set(cells) - {None}:
            kind = next((kind for kind, look in _CELL_KINDS.items() if look.fullmatch(str(cell).strip())), "text")
            tally[f"kind {kind} {field}"] = 1
            if kind == "text":
                break
    return columns


def note_names(names: Iterable[str], tally: Counter[str]) -> None:
    if len(tally) < _MOST_NAMES:
        tally.update(f"field {name}" for name in names)


def names_in(tally: Counter[str]) -> list[str]:
    return [key.removeprefix("field ") for key in tally if key.startswith("field ")]


def kind_of(field: str, tally: Counter[str]) -> str | None:
    """One of int, float, bool, nested and text. None if the field never has a value."""
    kinds = [kind for kind in ("int", "float", "bool", "nested", "text") if tally[f"kind {kind} {field}"]]
    if kinds == ["int", "float"]:
        return "float"
    return "text" if len(kinds) > 1 else next(iter(kinds), None)
