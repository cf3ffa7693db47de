"""The formats that hold one record after another: rows, JSON lines and text."""

import io
from collections.abc import Iterator

import numpy as np
from xxhash import xxh3_64_intdigest

from tok_assets.errors import UserError
from tok_assets.exports.decoding import Decode, decoding
from tok_assets.exports.job import Job, Written
from tok_assets.exports.selection import CHUNK_TOKENS, Block
from tok_assets.exports.settings import ExportOptions
from tok_assets.training.examples import ExampleCutter
from tok_assets.training.padded import pad_rows

BUFFER_BYTES = 1 << 20


def write_npy(job: Job) -> Iterator[Written]:
    """`.npy`: one document a row, cut or padded to `max_seq_len`. `.lengths.npy`: how much of each row is text."""
    file, width = job.selection.file, job.options.max_seq_len
    n_rows, pad, dtype = max(1, CHUNK_TOKENS // width), file.pad, file.tokens.dtype
    for stem, blocks in job.shards():
        with job.folder.create(f"{stem}.npy") as matrix, job.folder.create(f"{stem}.lengths.npy") as all_lengths:
            n_docs = n_tokens = 0
            matrix.write(_npy_header(dtype.str, 0, width))
            all_lengths.write(_npy_header("<i8", 0))
            for block in blocks:
                for first in range(0, len(block), n_rows):
                    ids, lengths = block[first : first + n_rows].heads(width)
                    matrix.write(pad_rows(ids, lengths, width, pad))
                    all_lengths.write(lengths)
                    n_docs, n_tokens = n_docs + len(lengths), n_tokens + len(ids)
            matrix.rewrite_header(_npy_header(dtype.str, n_docs, width))
            all_lengths.rewrite_header(_npy_header("<i8", n_docs))
        yield Written(matrix.path, n_docs, n_tokens)


def write_examples(job: Job) -> Iterator[Written]:
    """`.jsonl`: one masked-LM example a line, as {"input_id": [...]}."""
    cutter = ExampleCutter(job.selection.file, job.options.max_seq_len, job.options.seed)
    # Looking up each id's digits, padded with NULs, takes under half the time of a JSON library.
    digits = np.array([b"%d," % token_id for token_id in range(job.selection.file.vocab_size)])
    digits = digits.astype(f"S{max(digits.itemsize, 8)}")
    for stem, blocks in job.shards():
        with job.folder.create(f"{stem}.jsonl") as data, io.BufferedWriter(data, BUFFER_BYTES) as lines:
            n_docs = n_tokens = 0
            for block in blocks:
                n_docs += len(block)
                for ids in block.documents():
                    for example in cutter.cut(ids):
                        numbers = digits.take(example).tobytes().translate(None, b"\0")
                        lines.write(b'{"input_id":[%b]}\n' % numbers[:-1])
                        n_tokens += len(example)
        yield Written(data.path, n_docs, n_tokens)


def write_text(job: Job) -> Iterator[Written]:
    """`.txt`: each document, the marker and a line end."""
    ending, selection = f"{job.options.marker}\n".encode(), job.selection
    with decoding(selection.file.tokenizer, selection.n_tokens, job.workers) as decode:
        for stem, blocks in job.shards():
            with job.folder.create(f"{stem}.txt") as data, io.BufferedWriter(data, BUFFER_BYTES) as lines:
                n_docs = n_tokens = 0
                for block in blocks:
                    n_docs, n_tokens = n_docs + len(block), n_tokens + int(block.sizes.sum())
                    for text in _texts(block, decode, job.options):
                        lines.write(text)
                        lines.write(ending)
            yield Written(data.path, n_docs, n_tokens)


def _texts(block: Block, decode: Decode, options: ExportOptions) -> Iterator[bytes]:
    marker, columns = options.marker.encode(), (block.sources, block.numbers, block.stops - block.starts)
    for source, number, n_ids, text in zip(*map(np.ndarray.tolist, columns), decode(block.documents()), strict=True):
        file = block.files[source]
        if n_ids == len(file[number]):  # A document that a split or the budget has cut has no hash.
            original = _original(text, int(file.hashes[number]))
            if original is None and not options.lossy_text:
                raise UserError(
                    f"{file.path}: the tokenizer does not give document {number} back as it was written (it may fold "
                    "case, spaces or unknown characters). Set the export option `lossy_text` to accept that."
                )
            text = original or text
        if (text + marker).find(marker) < len(text):
            raise UserError(
                f"{file.path}: document {number} contains {options.marker}, which would read as its end. "
                "Set the export option `marker` to something that no document contains."
            )
        yield text


def _original(decoded: bytes, text_hash: int) -> bytes | None:
    """The text with this hash, if it is `decoded` but for a space or line end that the tokenizer put in front."""
    return next((decoded[n:] for n in range(3) if xxh3_64_intdigest(decoded[n:]) == text_hash), None)


def _npy_header(dtype: str, *shape: int) -> bytes:
    """numpy leaves room for the first axis to grow, so the header's size does not depend on the number of rows."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
