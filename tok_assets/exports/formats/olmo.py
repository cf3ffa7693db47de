"""`.npy` holds bare ids, with the separator after each document. Despite its name, OLMo-core wants no header in it.

`.csv.gz` has each document's start and end, which OLMo-core needs for data that is not on a local disk.
"""

import gzip
from collections.abc import Iterator
from functools import partial

from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.hdf5.layout import Int64s


def write(job: Job) -> Iterator[Written]:
    file = job.split.file
    job.notify(
        f"The files do not say their type. Give OLMo-core dtype {file.tokens.dtype.name}, and a TokenizerConfig with "
        f"vocab_size {file.vocab_size} and eos_token_id {file.separator}."
    )
    for stem, batches in job.shards():
        # Without a name and a time in its header, the same export gives the same bytes.
        with job.folder.create(f"{stem}.csv.gz") as index, gzip.GzipFile("", "wb", 1, index, mtime=0) as lines:
            yield job.write_ids(f"{stem}.npy", batches, partial(_write_spans, lines))


def _write_spans(lines: gzip.GzipFile, borders: Int64s) -> None:
    lines.write(b"%d,%d\n" * (len(borders) - 1) % tuple(borders.repeat(2)[1:-1].tolist()))
