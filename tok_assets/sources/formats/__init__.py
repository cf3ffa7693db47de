"""The table of source formats. A new format is one module in this folder and one row in `FORMATS`.

A reader is called as `read(stream, reading)` and yields batches of documents. A slicer is called as
`borders(stream, size, step, reading)` and returns places, about `step` bytes apart and with both ends, between which
a large file can be read by separate workers.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple


class Format(NamedTuple):
    """Functions are named and not imported, because importing pyarrow alone takes 0.1 s and 60 MB."""

    reader: str
    extensions: tuple[str, ...] = ()
    slicer: str | None = None
    # The reader of a binary format gets the whole file as it is, and finds its slice in `reading.share`.
    # Any other reader gets the bytes of its slice alone, in UTF-8.
    is_binary: bool = False
    # A file that starts with this pattern is not plain text, so the build stops and gives the advice.
    opening: bytes | None = None
    advice: tuple[str, str] = ("", "")


FORMATS = {
    "text": Format("text:read", slicer="text:borders"),
    "jsonl": Format("json_records:read_lines", ("jsonl", "ndjson"), "json_records:borders"),
    "json": Format("json_records:read_array", ("json",)),
    "csv": Format("delimited:read_csv", ("csv",)),
    "tsv": Format("delimited:read_tsv", ("tsv",)),
    "parquet": Format("columnar:read_parquet", ("parquet",), "columnar:parquet_borders", is_binary=True),
    "arrow": Format("columnar:read_arrow", ("arrow", "feather"), is_binary=True),
    "wet": Format(
        "wet:read",
        ("wet",),
        is_binary=True,
        opening=rb"WARC/\d\.\d+\r?\n",
        advice=(
            "a WARC file, whose records hold a crawl's HTML and headers",
            'Use the crawl\'s WET files, or extract the text first. If this is a WET file, set format = "wet".',
        ),
    ),
    "wikiextractor": Format(
        "wikiextractor:read",
        opening=rb'\s*<doc id="[^"\n]*" [^\n]*title="',
        advice=(
            "WikiExtractor's <doc> elements, of which each is a document",
            'Set format = "wikiextractor" to read them, or format = "text" to take the file as it stands.',
        ),
    ),
}


@functools.cache
def function_named(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"{__name__}.{name}")
