"""JSON Lines, and JSON files that hold an array or a single object."""

import functools
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from tok_assets.runtime.pool import batched
from tok_assets.sources.archives import read_whole
from tok_assets.sources.documents import Batch
from tok_assets.sources.formats.fields import join_fields, missing_field, not_text
from tok_assets.sources.settings import Field
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import (
    BLOCK_BYTES,
    after_last_line,
    byte_borders,
    chunks,
    count_lines,
    first_bad_byte,
    not_in_encoding,
)

_ANY = msgspec.json.Decoder()
# Python's json.dumps writes these, though JSON has no such numbers.
_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
_KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object"}


class _BadRecord(Exception):
    """Carries a cause and a fix."""


def holds_lines(head: bytes, fields: tuple[Field, ...]) -> bool:
    """Whether a file that starts like this has one record a line, whatever its extension says."""
    first, newline, rest = head.strip().partition(b"\n")
    if first.startswith(b"["):
        return isinstance(fields[0], int) and first.rstrip().endswith(b"]") and not re.match(rb"\[\s*[\[{]", first)
    return not newline or not first.rstrip().endswith((b"{", b"[", b",")) or rest.startswith(b"{")


def looks_like_records(head: bytes) -> bool:
    if not re.match(rb'\s*\{\s*"[^"\n]+"\s*:', head[:200]):
        return False
    first, newline, _ = head.lstrip().partition(b"\n")
    try:
        return isinstance(_decode(first, _ANY)[0], dict)
    except (ValueError, RecursionError):
        return not newline and len(head) >= 1 << 13  # The first record is longer than the head.


def borders(stream: io.BufferedReader, size: int, step: int, reading: Reading) -> list[int]:
    return byte_borders(stream, size, step, after_last_line)


def read_lines(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    decoder = _field_decoder(reading.settings.fields)
    for chunk in chunks(stream, after_last_line, reading):
        data, line = chunk.data, chunk.line
        try:
            records = decoder.decode_lines(data) if decoder else []
        except (ValueError, RecursionError):
            records = []
        chunk.next_line = line + count_lines(data, len(records) or None)
        n_lines = chunk.next_line - line + (not data.endswith(b"\n"))
        if len(records) == n_lines:
            yield reading.batch([(record.text or "").encode() for record in records], range(line, line + n_lines))
        else:  # Blank lines, NaN or a fault: look at each line.
            numbered = enumerate(data.split(b"\n"), line)
            yield _read_each(((number, raw) for number, raw in numbered if raw and not raw.isspace()), reading)


def read_array(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    data = read_whole(stream, reading)
    decoder = msgspec.json.Decoder(list[msgspec.Raw] if re.match(rb"\s*\[", data) else msgspec.Raw)
    try:
        records, data = _decode(data, decoder)
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(place[1]) if place else len(data)) + 1
        raise reading.refusal(*_broken(error), line) from None
    at = counted = 0
    line, view = 1, np.frombuffer(data, np.uint8)
    for batch in batched(records if isinstance(records, list) else [records], len, BLOCK_BYTES):
        starts = []
        for record in batch:
            starts.append(max(data.find(memoryview(record)[:16], at), at))
            at = starts[-1] + len(record)
        line_ends = counted + np.flatnonzero(view[counted : starts[-1]] == ord("\n"))
        yield _read_each(zip((line + np.searchsorted(line_ends, starts)).tolist(), batch, strict=True), reading)
        line, counted = line + len(line_ends), starts[-1]


@functools.cache
def _field_decoder(fields: tuple[Field, ...]) -> msgspec.json.Decoder[Any] | None:
    """For one plain key, a decoder that builds nothing else; that is twice as fast."""
    if len(fields) > 1 or isinstance(fields[0], int) or not re.fullmatch(r"[\w -]+", fields[0]):
        return None
    return msgspec.json.Decoder(
        msgspec.defstruct("Record", [("text", str | None)], rename={"text": fields[0]}, gc=False)
    )


def _read_each(records: Iterable[tuple[int, bytes | msgspec.Raw]], reading: Reading) -> Batch:
    texts, lines = [], []
    fields = reading.settings.fields
    decoder = _field_decoder(fields)
    for line, raw in records:
        try:
            texts.append(_document(raw, fields, decoder))
            lines.append(line)
        except _BadRecord as error:
            reading.reject_record(line, *error.args)
        except (ValueError, RecursionError) as error:
            reading.reject_record(
                line, *(_broken(error) if first_bad_byte(bytes(raw)) is None else not_in_encoding(reading))
            )
    return reading.batch(texts, lines)


def _document(raw: bytes | msgspec.Raw, fields: tuple[Field, ...], decoder: msgspec.json.Decoder[Any] | None) -> bytes:
    if decoder:  # It skips other fields unchecked, so it decides here too: a record's fate is not its neighbours'.
        try:
            return (decoder.decode(raw).text or "").encode()
        except ValueError:
            pass
    record, _ = _decode(bytes(raw), _ANY)
    values = [record] if record is None or isinstance(record, str) else [_text(record, name) for name in fields]
    return join_fields([(value or "").encode() for value in values])


def _decode(raw: bytes, decoder: msgspec.json.Decoder[Any]) -> tuple[Any, bytes]:
    """The value, and the JSON that it was decoded from."""
    try:
        return decoder.decode(raw), raw
    except msgspec.DecodeError:
        if b"NaN" not in raw and b"Infinity" not in raw:
            raise
        repaired = _NOT_A_NUMBER.sub(lambda match: match[1] or b"null", raw)
        return decoder.decode(repaired), repaired


def _text(record: Any, field: Field) -> str | None:
    if isinstance(field, int):
        cells = list(record.values()) if isinstance(record, dict) else record
        if not isinstance(cells, list) or field > len(cells):
            raise _BadRecord(*missing_field(field, _paths(record)))
        value = cells[field - 1]
    elif isinstance(record, dict) and field in record:
        value = record[field]
    else:
        value = record
        for key in field.split("."):
            if value is not None:
                if not isinstance(value, dict) or key not in value:
                    raise _BadRecord(*missing_field(field, _paths(record)))
                value = value[key]
    if value is not None and not isinstance(value, str):
        raise _BadRecord(*not_text(field, _KINDS[type(value)]))
    return value


def _paths(record: Any) -> Iterator[str]:
    for key, value in record.items() if isinstance(record, dict) else ():
        yield from (f"{key}.{inner}" for inner in value) if isinstance(value, dict) and value else [key]


def _broken(error: Exception) -> tuple[str, str]:
    return f"broken JSON ({str(error).removeprefix('JSON is malformed: ')})", "Repair or remove the record."
