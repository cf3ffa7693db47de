"""Source files in each format, and the shortest ways to read them."""

import bz2
import gzip
import io
import lzma
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tok_assets.errors import UserError
from tok_assets.sources import division
from tok_assets.sources.listing import list_source
from tok_assets.sources.reading import read_files
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.state import Reading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODECS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}
A, B, C = "The kettle sang.", "Señor Núñez pagó 5 €.", "雨が降る。 🌧"
BOM = b"\xef\xbb\xbf"


def parquet(row_group_size=None, **columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, row_group_size=row_group_size)
    return buffer.getvalue()


def arrow(new_writer=pa.ipc.new_stream, **columns):
    table, buffer = pa.table(columns), io.BytesIO()
    with new_writer(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def warc(*texts, kind="conversion"):
    """As Common Crawl writes its WET files, with a `warcinfo` record first."""
    records = [("warcinfo", "isPartOf: a crawl\r\n"), *((kind, text) for text in texts)]
    head = "WARC/1.0\r\nWARC-Type: {}\r\nWARC-Target-URI: https://example.org/\r\nContent-Length: {}\r\n\r\n"
    return "".join(f"{head.format(kind, len(text.encode()))}{text}\r\n\r\n" for kind, text in records).encode()


def wiki(*texts):
    return "".join(f'<doc id="{at}" url="?curid={at}" title="A">\n{text}\n</doc>\n' for at, text in enumerate(texts))


def whole_documents(batches):
    for batch in batches:
        if not batch.continues:
            pieces = []
        pieces += batch.texts
        if not batch.goes_on:
            yield [b"".join(pieces)] if batch.continues else pieces, batch.lines


def read_with_lines(name, content, **keys):
    """Each document of one file with its line, slice after slice as the workers read it. Blank ones are left out."""
    settings, found, first_line = ReadSettings(**keys), [], 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
        (file,) = list_source(folder, settings, Path(folder, "build")).files
        for share in division.slices(folder, file, settings) or [None]:
            reading = Reading(settings, report=lambda problem: None)
            for texts, lines in whole_documents(read_files(folder, [file], reading, share)):
                found += [(text.decode(), first_line + line) for text, line in zip(texts, lines, strict=True)]
            first_line += reading.n_lines
    return [(text, line) for text, line in found if text.strip()]


def read(name, content, **keys):
    return [text for text, _ in read_with_lines(name, content, **keys)]


def in_corpus(files):
    return {f"c/{name}": content for name, content in files.items()}


def refusal(project):
    """The message with which the build stops."""
    with pytest.raises(UserError) as caught:
        project.build()
    return str(caught.value)
