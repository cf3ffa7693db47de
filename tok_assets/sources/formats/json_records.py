"""JSON Lines, and JSON files that hold an array, objects one after another, or records under a key."""

import codecs
import functools
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from tok_assets.runtime.pool import batched
from tok_assets.sources import conversations, names
from tok_assets.sources.archives import read_whole
from tok_assets.sources.columns import note_names
from tok_assets.sources.documents import Batch
from tok_assets.sources.formats.fields import join_fields, missing_field, not_text
from tok_assets.sources.settings import Field
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import (
    BLOCK_BYTES,
    HEAD_BYTES,
    after_last_line,
    byte_borders,
    chunks,
    count_lines,
    first_bad_byte,
    not_in_encoding,
)

_ANY = msgspec.json.Decoder()
_VALUES, _ARRAYS = msgspec.json.Decoder(msgspec.Raw), msgspec.json.Decoder(list[msgspec.Raw])
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
# Python's json.dumps writes these, though JSON has no such numbers. A string that is left open must match too, or
# the search would start again at each quote inside it, which takes minutes for a megabyte.
_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')
_TOUCHING = re.compile(rb"\}[ \t]*\{")
_KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object"}


class _BadRecord(Exception):
    """A record has no usable text. The arguments are the cause and the fix."""


def holds_lines(head: bytes, fields: tuple[Field, ...]) -> bool:
    """Whether a file that starts like this has one record a line, whatever its extension says."""
    first, newline, rest = head.strip().partition(b"\n")
    if first.startswith(b"["):
        return isinstance(fields[0], int) and first.rstrip().endswith(b"]") and not re.match(rb"\[\s*[\[{]", first)
    return not newline or not first.rstrip().endswith((b"{", b"[", b",")) or rest.startswith(b"{")


def looks_like_records(head: bytes, fields: tuple[Field, ...], *, is_txt: bool) -> bool:
    """Whether text that starts like this is JSON records. A .txt file may be one document that starts with JSON."""
    if not re.match(rb'\s*(\[\s*)?\{\s*"[^"\n]+"\s*:', head[:200]):
        return False
    if re.search(rb'"%b"\s*:\s*"' % re.escape(str(fields[0]).encode()), head):
        return True
    first, newline, rest = head.lstrip().partition(b"\n")
    try:
        return isinstance(_decode(first, _ANY.decode)[0], dict) and (not is_txt or rest.startswith(b'{"'))
    except (ValueError, RecursionError):  # The first record may be longer than the head.
        return first.startswith(b"{") and not newline and len(head) >= HEAD_BYTES


def borders(stream: io.BufferedReader, size: int, step: int, reading: Reading) -> list[int]:
    return byte_borders(stream, size, step, after_last_line)


def read_lines(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    keys = _keys(reading)
    decoder = None if reading.settings.chat_field else _field_decoder(reading.settings.fields, keys[1:])
    for chunk in chunks(stream, after_last_line, reading):
        data, line = chunk.data, chunk.line
        try:
            records = decoder.decode_lines(data) if decoder else []
        except (ValueError, RecursionError):
            records = []
        chunk.next_line = line + count_lines(data)
        n_lines = chunk.next_line - line + (not data.endswith(b"\n"))
        if len(records) == n_lines:
            if keys and records:
                _note_names(data[: data.find(b"\n") + 1 or None], reading)
            fields = [dict(zip(keys, msgspec.structs.astuple(each), strict=True)) for each in records] if keys else []
            texts = [(record.text or "").encode() for record in records]
            yield reading.batch(texts, range(line, line + n_lines), fields)
        else:  # The chunk holds a blank line, NaN or a fault, so each line is decoded by itself.
            # Files that were joined with `cat` bring their byte-order marks along.
            numbered = enumerate((raw.removeprefix(codecs.BOM_UTF8) for raw in data.split(b"\n")), line)
            filled = ((number, raw) for number, raw in numbered if raw and not raw.isspace())
            is_whole_file = line == 1 and b"\n" not in data.strip()
            if _is_json_file(reading) and _TOUCHING.search(data):
                values = [(number, value) for number, raw in filled for value in _values_in(raw)]
                yield _read_each(values, reading, is_whole_file=is_whole_file and len(values) == 1)
            else:
                yield _read_each(filled, reading, is_whole_file=is_whole_file)


def _values_in(line: bytes) -> list[bytes] | list[msgspec.Raw]:
    """Repeated calls of `json.dump` write their objects with nothing between them."""
    try:
        return _decode(line, _VALUES.decode_lines)[0]
    except (ValueError, RecursionError):
        return [line]


def read_array(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    data = read_whole(stream, reading)
    is_array = re.match(rb"\s*\[", data)
    try:
        values, data = _decode(data, (_ARRAYS if is_array else _VALUES).decode_lines)
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(place[1]) if place else len(data)) + 1
        cause, fix = _broken(error, data)
        raise reading.refusal(cause, fix + _or_as_text(reading), line) from None
    lists = values if is_array else [_records_in(value, reading) for value in values]
    records = lists[0] if len(lists) == 1 else [record for each in lists for record in each]
    is_whole_file = not is_array and len(values) == len(records) == 1 and records[0] is values[0]
    at = counted = 0
    line, view = 1, np.frombuffer(data, np.uint8)
    for batch in batched(records, len, BLOCK_BYTES):
        starts = []
        for record in batch:
            starts.append(max(data.find(memoryview(record)[:16], at), at))
            at = starts[-1] + len(record)
        line_ends = counted + np.flatnonzero(view[counted : starts[-1]] == ord("\n"))
        lines = (line + np.searchsorted(line_ends, starts)).tolist()
        yield _read_each(zip(lines, batch, strict=True), reading, is_whole_file=is_whole_file)
        line, counted = line + len(line_ends), starts[-1]


def _records_in(value: msgspec.Raw, reading: Reading) -> list[msgspec.Raw]:
    """The list that `records` names in an object. An object without that key is itself a record."""
    if not (path := reading.settings.records):
        return [value]
    try:
        inner = _OBJECT.decode(value)
        *parents, last = [path] if path in inner else path.split(".")
        for key in parents:
            inner = _OBJECT.decode(inner[key])
        found = inner[last]
    except (KeyError, ValueError):
        return [value]
    try:
        return _ARRAYS.decode(found)
    except ValueError:
        raise reading.refusal(f"{path!r} holds no list", "Set `records` to the key of the list of records.") from None


def _keys(reading: Reading) -> tuple[str, ...]:
    """If any field is to be stored: the text's key, and then each other key under which a field may stand."""
    keys = [key for field in reading.fields for key in (field, field.partition(".")[0])]
    return tuple(dict.fromkeys([str(reading.settings.fields[0]), *keys])) if keys else ()


def _note_names(raw: bytes, reading: Reading) -> None:
    with suppress(ValueError, RecursionError):
        note_names(dict(_fields(_decode(raw, _ANY.decode)[0])), reading.tally)


@functools.cache
def _field_decoder(fields: tuple[Field, ...], keys: tuple[str, ...] = ()) -> msgspec.json.Decoder[Any] | None:
    """If the text is under one plain key, return a decoder for it and `keys` alone, which is twice as fast."""
    if len(fields) > 1 or isinstance(fields[0], int) or not re.fullmatch(r"[\w -]+", fields[0]):
        return None
    if any(re.search(r'["\\\0-\x1f]', key) for key in keys):  # A struct cannot have such a key.
        return None
    others = {f"key_{at}": key for at, key in enumerate(keys)}
    members: list[Any] = [("text", str | None), *((name, Any, None) for name in others)]
    return msgspec.json.Decoder(msgspec.defstruct("Record", members, rename={"text": fields[0], **others}, gc=False))


def _read_each(records: Iterable[tuple[int, bytes | msgspec.Raw]], reading: Reading, *, is_whole_file: bool) -> Batch:
    texts, lines, decoded = [], [], list[Any]()
    fields = reading.settings.fields
    decoder = None if reading.settings.chat_field else _field_decoder(fields)
    chat: tuple[str, ...] = ()
    for line, raw in records:
        try:
            # Trying the quick decoder on each conversation would make reading them a third slower.
            may_be_text = not (chat and isinstance(raw, bytes)) or b'"text"' in raw
            if (text := _quick_text(raw, decoder) if may_be_text else None) is None:
                record, _ = _decode(bytes(raw), _ANY.decode)
                if isinstance(record, dict) and (chat := conversations.chat_fields(record, reading.settings)):
                    advice = _records_advice(raw, reading) if is_whole_file else ""
                    text = conversations.document_of(record, chat, line, reading, advice)
                else:
                    text = _document(record, fields)
            if text is not None and reading.fields:
                decoded.append(_decode(bytes(raw), _ANY.decode)[0])
            if text is not None:
                texts.append(text)
                lines.append(line)
        except _BadRecord as error:
            cause, fix = error.args
            fix = _records_advice(raw, reading) + fix + _or_as_text(reading) if is_whole_file else fix
            reading.reject_record(line, cause, fix)
        except (ValueError, RecursionError) as error:
            reading.reject_record(
                line, *(_broken(error, bytes(raw)) if first_bad_byte(bytes(raw)) is None else not_in_encoding(reading))
            )
    note_names(dict(_fields(decoded[0])) if decoded else (), reading.tally)
    return reading.batch(texts, lines, decoded)


def _records_advice(whole: bytes | msgspec.Raw, reading: Reading) -> str:
    """Offer the key of the longest list in a .json file's only object."""
    record = _decode(bytes(whole), _ANY.decode)[0]
    lists = {key: len(value) for key, value in _fields(record) if isinstance(value, list) and value}
    if not lists or not _is_json_file(reading):
        return ""
    key = json.dumps(max(lists, key=lists.__getitem__), ensure_ascii=False)
    return f"If {key} holds the documents, set records = {key}. "


def _or_as_text(reading: Reading) -> str:
    fix = ' To read files such as package.json as they stand, set format = "text", or else `exclude` them.'
    return fix if _is_json_file(reading) else ""


def _is_json_file(reading: Reading) -> bool:
    return names.extension(names.unwrap(reading.file)[0]) == "json" or reading.settings.format == "json"


def _quick_text(raw: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Any] | None) -> bytes | None:
    """Decode the text field alone. Every record tries this first, so its neighbours cannot change its fate."""
    try:
        return (decoder.decode(raw).text or "").encode() if decoder else None
    except ValueError:
        return None


def _document(record: Any, fields: tuple[Field, ...]) -> bytes:
    values = [record] if record is None or isinstance(record, str) else [_text(record, name) for name in fields]
    return join_fields([(value or "").encode() for value in values])


def _decode(raw: bytes, decode: Callable[[bytes], Any]) -> tuple[Any, bytes]:
    """The value, and the JSON that it was decoded from."""
    try:
        return decode(raw), raw
    except msgspec.DecodeError:
        if b"NaN" not in raw and b"Infinity" not in raw:
            raise
        repaired = _NOT_A_NUMBER.sub(lambda match: match[1] or b"null", raw)
        return decode(repaired), repaired


def _text(record: Any, field: Field) -> str | None:
    if isinstance(field, int):
        cells = list(record.values()) if isinstance(record, dict) else record
        if not isinstance(cells, list) or field > len(cells):
            raise _BadRecord(*missing_field(field, dict(_fields(record))))
        value = cells[field - 1]
    elif isinstance(record, dict) and field in record:
        value = record[field]
    else:
        value = record
        for key in field.split("."):
            if value is not None:
                if not isinstance(value, dict) or key not in value:
                    raise _BadRecord(*missing_field(field, dict(_fields(record))))
                value = value[key]
    if value is not None and not isinstance(value, str):
        raise _BadRecord(*not_text(field, _KINDS[type(value)]))
    return value


def _fields(record: Any) -> Iterator[tuple[str, Any]]:
    """A record's keys and values, with dotted paths for those one level down."""
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict) and value:
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def _broken(error: Exception, raw: bytes) -> tuple[str, str]:
    why = str(error).removeprefix("JSON is malformed: ")
    if why.endswith("(byte 0)"):  # It is no JSON at all, but a comment or the like.
        why = f"it starts with {raw[:20].decode(errors='replace')!r}"
    return f"broken JSON ({why})", "Repair or remove the record."
