"""`.ds` holds bare ids, with the separator after each document, and `.ds.index` each document's end as uint64.

`.ds.metadata` has three lines: "tokenizer|bytes per id", the number of tokens, and that number as in "1.23 MT".
Each split has its own folder, because datatrove reads every file in the one that it is given.
"""

from collections.abc import Iterator

from tok_assets.errors import UserError
from tok_assets.exports.job import Job
from tok_assets.exports.report import Written


def write(job: Job) -> Iterator[Written]:
    tokenizer_name = job.options.tokenizer_name or str(job.folder.path.resolve())
    if "|" in tokenizer_name or not tokenizer_name.isprintable():
        raise UserError(f"datatrove's metadata cannot name the folder {tokenizer_name}. Set `tokenizer_name`.")
    first_line = f"{tokenizer_name}|{job.split.file.tokens.itemsize}"
    job.notify("Give the trainer the folder train/. In the folder above it, datatrove would read all splits.")
    for stem, batches in job.shards():
        name = f"{job.split.name}/{stem}.ds"
        with job.folder.create(f"{name}.index") as index, job.folder.create(f"{name}.metadata") as metadata:
            yield (data := job.write_ids(name, batches, lambda borders: index.write(borders[1:])))
            rounded = int(float(f"{data.n_tokens:.3g}"))
            power = (len(str(rounded)) - 1) // 3
            short = f"{rounded / 1000**power:.3g} {' kMGTP'[power].strip()}T"
            metadata.write(f"{first_line}\n{data.n_tokens}\n{short}".encode())
