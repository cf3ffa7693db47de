"""Parquet, and Arrow files and streams. Only the columns that are needed are decoded."""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tok_assets.sources import conversations
from tok_assets.sources.archives import seekable
from tok_assets.sources.columns import note_names
from tok_assets.sources.division import slice_starts
from tok_assets.sources.documents import Batch
from tok_assets.sources.formats.fields import DEFAULT_FIELDS, column_number, join_fields, missing_field, not_text
from tok_assets.sources.settings import Field
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import BLOCK_BYTES, only_utf8

_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)
_TEXT_TYPES = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null")


def parquet_borders(stream: io.BufferedReader, size: int, step: int, reading: Reading) -> list[int]:
    """The numbers of the row groups that start a slice. A file that cannot be read has none; the reader says why."""
    try:
        metadata = pq.ParquetFile(stream).metadata
    except _ERRORS:
        return []
    sizes = [metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)]
    return [*slice_starts(step, ((at, "", n_bytes) for at, n_bytes in enumerate(sizes))), len(sizes)]


def read_parquet(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    groups = reading.share and range(reading.share.start, reading.share.stop)
    try:
        file = pq.ParquetFile(
            seekable(stream, reading), buffer_size=BLOCK_BYTES >> 2, pre_buffer=False, page_checksum_verification=True
        )
        columns, read = _reader_with_fields(file.schema_arrow, reading)
        for group in groups or range(file.num_row_groups):
            sizes = file.metadata.row_group(group)
            n_rows = min(max(sizes.num_rows * BLOCK_BYTES // max(sizes.total_byte_size, 1), 1), 1 << 14)
            for rows in file.iter_batches(n_rows, [group], columns, use_threads=False):
                yield read(rows)
    except _ERRORS as error:
        raise reading.refusal(f"not a whole Parquet file ({error})", "Fetch the file again.") from None


def read_arrow(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    try:
        if stream.peek().startswith(b"ARROW1"):
            file = pa.ipc.open_file(seekable(stream, reading))
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            batches = file = pa.ipc.open_stream(_Gradual(stream))
        columns, read = _reader_with_fields(file.schema, reading)
        for whole in batches:
            rows = whole.select(columns)
            rows.validate(full=True)  # The reader trusts the file's offsets, and a wrong one would crash the process.
            n_rows = max(rows.num_rows * BLOCK_BYTES // max(rows.nbytes, 1), 1)
            for start in range(0, rows.num_rows, n_rows):
                yield read(rows.slice(start, n_rows))
    except _ERRORS as error:
        raise reading.refusal(f"not a whole Arrow file ({error})", "Fetch the file again.") from None


class _Gradual:
    """A stream that takes memory only for bytes that exist, whatever length a damaged file declares."""

    closed = False

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream

    def read(self, n_bytes: int) -> bytes:
        blocks = []
        while n_bytes > 0 and (block := self._stream.read(min(n_bytes, 64 << 20))):
            blocks.append(block)
            n_bytes -= len(block)
        return b"".join(blocks)


def _reader_with_fields(schema: pa.Schema, reading: Reading) -> tuple[list[str], Callable[[pa.RecordBatch], Batch]]:
    columns, read = _reader(schema, reading)
    if not reading.fields:
        return columns, read
    note_names((leaf.name for column in schema for leaf in column.flatten()), reading.tally)
    keys = {key for field in reading.fields for key in (field, field.partition(".")[0])}
    others = [name for name in schema.names if name in keys]

    def read_with_fields(rows: pa.RecordBatch) -> Batch:
        first_line, batch = reading.n_lines + 1, read(rows.select(columns))
        records = rows.select(others).to_pylist(maps_as_pydicts="lossy") if others else [{}] * rows.num_rows
        return reading.batch(batch.texts, batch.lines, [records[line - first_line] for line in batch.lines])

    return list({*columns, *others}), read_with_fields


def _reader(schema: pa.Schema, reading: Reading) -> tuple[list[str], Callable[[pa.RecordBatch], Batch]]:
    """The columns to decode, and what makes documents of some rows of them."""
    has_text = column_number("text", schema.names) is not None
    if fields := conversations.chat_fields(["text"] if has_text else schema.names, reading.settings):
        for field in fields:
            if field not in schema.names and field.partition(".")[0] not in schema.names:
                raise reading.refusal(missing_field(field, schema.names)[0], "Correct chat_field.")
        wanted = {*fields, *(field.partition(".")[0] for field in fields), *conversations.OTHER_FIELDS}
        may_be_text = len(schema) == 1 and str(schema.types[0]) in _TEXT_TYPES and not reading.settings.chat_field
        read = functools.partial(_conversations, fields=fields, may_be_text=may_be_text, reading=reading)
        return [name for name in schema.names if name in wanted], read
    paths = _paths(schema, reading)
    return list({path[0] for path in paths}), lambda rows: _texts(rows, paths, reading)


def _conversations(rows: pa.RecordBatch, fields: tuple[str, ...], may_be_text: bool, reading: Reading) -> Batch:
    if may_be_text and not any(map(conversations.may_be_messages, rows.column(0).drop_null()[:1].to_pylist())):
        return _texts(rows, [rows.schema.names], reading)
    first_line, reading.n_lines = reading.n_lines + 1, reading.n_lines + rows.num_rows
    records = (
        {name: _as_json(value) for name, value in row.items()} for row in rows.to_pylist(maps_as_pydicts="lossy")
    )
    return conversations.batch_of(enumerate(records, first_line), fields, reading)


def _as_json(value: Any) -> Any:
    """Arrow gives every object in a column the keys of all, with nulls for those that it lacks. This removes them."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _as_json(item) for key, item in value.items() if item is not None}
    return [*map(_as_json, value)] if isinstance(value, list) else value


def _paths(schema: pa.Schema, reading: Reading) -> list[list[str]]:
    """For each field, its column's name and then the names inside it."""
    fields = reading.settings.fields
    return [
        _path(field, schema, reading) for field in ((1,) if fields == DEFAULT_FIELDS and len(schema) == 1 else fields)
    ]


def _path(field: Field, schema: pa.Schema, reading: Reading) -> list[str]:
    is_dotted = isinstance(field, str) and column_number(field, schema.names) is None
    kind, path = pa.struct(schema), []
    for key in str(field).split(".") if is_dotted else [field]:
        inner = list(kind) if pa.types.is_struct(kind) else []
        if (at := column_number(key, [column.name for column in inner])) is None:
            present = [leaf.name for column in schema for leaf in column.flatten()]
            raise reading.refusal(*missing_field(field, present))
        kind = inner[at].type
        path.append(inner[at].name)
    if str(kind.value_type if pa.types.is_dictionary(kind) else kind) not in _TEXT_TYPES:
        raise reading.refusal(*not_text(field, f"{kind}"))
    return path


def _texts(rows: pa.RecordBatch, paths: list[list[str]], reading: Reading) -> Batch:
    columns, is_valid = [], True
    for path in paths:
        column: Any = rows.column(path[0])
        for name in path[1:]:
            column = column.flatten()[column.type.get_field_index(name)]
        column = column.cast(pa.large_binary()).fill_null(b"")
        try:
            column.cast(pa.large_string())
        except pa.ArrowInvalid:
            is_valid = False
        columns.append(column.to_numpy(zero_copy_only=False).tolist())
    texts = columns[0] if len(columns) == 1 else [join_fields(values) for values in zip(*columns, strict=True)]
    lines = range(reading.n_lines + 1, reading.n_lines + 1 + len(texts))
    reading.n_lines += len(texts)
    return reading.batch(texts, lines) if is_valid else only_utf8(texts, lines, reading, by_line=False)
