"""`.jsonl` holds one masked-LM example a line, as {"input_id": [...]}."""

import io
from collections.abc import Iterator

import numpy as np

from tok_assets.exports.job import Job
from tok_assets.exports.report import Written
from tok_assets.training.examples import ExampleCutter


def write(job: Job) -> Iterator[Written]:
    cutter = ExampleCutter(job.split.file, job.options.max_seq_len, job.options.seed)
    # Looking up each id's digits, padded with NULs, takes under half the time of a JSON library.
    digits = np.array([b"%d," % token_id for token_id in range(job.split.file.vocab_size)])
    digits = digits.astype(f"S{max(digits.itemsize, 8)}")
    for stem, batches in job.shards():
        with job.folder.create(f"{stem}.jsonl") as data, io.BufferedWriter(data, 1 << 20) as lines:
            n_docs = n_tokens = 0
            for batch in batches:
                n_docs += len(batch)
                for ids in batch.documents():
                    for example in cutter.cut(ids):
                        numbers = digits.take(example).tobytes().translate(None, b"\0")
                        lines.write(b'{"input_id":[%b]}\n' % numbers[:-1])
                        n_tokens += len(example)
        yield Written(data.name, n_docs, n_tokens)
