"""Common Crawl's WET files: WARC records of the type `conversion`, each with one page's text."""

import io
from collections.abc import Iterator

from warcio.archiveiterator import WARCIterator
from warcio.exceptions import ArchiveLoadFailed

from tok_assets.sources.documents import Batch
from tok_assets.sources.formats import FORMATS
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import MAX_DOCUMENT_BYTES, only_utf8, too_large


def read(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    """A document's line is the number of its record."""
    records, number = WARCIterator(stream, no_record_parse=True), 0
    try:
        for number, record in enumerate(records, 1):
            if record.rec_type not in ("conversion", "warcinfo", None):
                raise reading.refusal(FORMATS["wet"].advice[0], "Use the crawl's WET files, or `exclude` it.", number)
            if (record.length or 0) > MAX_DOCUMENT_BYTES:
                raise too_large(reading, number)
            # warcio takes a cut record for a whole one, and only warns of one that is longer than it says.
            text = record.raw_stream.read(record.length or 0)
            records.read_to_end()
            is_whole = record.rec_headers.get_header("Content-Length") == str(len(text)) and not records.err_count
            if not is_whole or record.rec_type is None:
                raise reading.refusal(
                    "a WET record is cut short or has a wrong length", "Fetch the file again.", number
                )
            if record.rec_type == "conversion":
                yield only_utf8([text], [number], reading, by_line=False)
    except ArchiveLoadFailed:
        raise reading.refusal("not a WET record", "Fetch the file again, or `exclude` it.", number + 1) from None
