"""`.bin` holds bare uint16, with the separator after each document."""

from collections.abc import Iterator

from tok_assets.errors import UserError
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written

GPT2 = 50_257, 50_256, False  # Its number of ids and its end token, in plain ids.


def write(job: Job) -> Iterator[Written]:
    file = job.split.file
    if file.tokens.itemsize > 2:
        raise UserError(
            f"nanogpt holds ids below 65,536, and this vocabulary has {file.vocab_size:,}. "
            "Export as llmc, megatron or datatrove, or use a smaller tokenizer."
        )
    if (file.vocab_size, file.separator, file.is_adaptive) != GPT2:
        job.notify(
            "nanoGPT assumes GPT-2's vocabulary, whose end token is id 50256. Here the separator is id "
            f"{file.separator}, of {file.vocab_size:,}: set the model's `vocab_size`, and sample with tokenizer.json."
        )
    if job.options.shard_tokens:
        job.notify("nanoGPT reads one file, so `shard_tokens` is not used.")
    yield job.write_ids(f"{job.split.name}.bin", job.split.batches())
