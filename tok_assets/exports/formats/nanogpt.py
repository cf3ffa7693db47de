"""`.bin` holds bare uint16, with the separator after each document."""

from collections.abc import Iterator

from tok_assets.exports.job import Job, Written


def write(job: Job) -> Iterator[Written]:
    yield job.write_ids(f"{job.selection.name}.bin", job.selection.batches())
