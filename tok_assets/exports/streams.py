"""The formats that hold one stream of ids. All numbers are little-endian."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from tok_assets.errors import UserError
from tok_assets.exports.folder import Output
from tok_assets.exports.job import Job, Written
from tok_assets.exports.selection import BLOCK_DOCS, Block
from tok_assets.hdf5.layout import Ids, Int64s
from tok_assets.training.ranges import batches, offsets

INT32_MAX = 2**31 - 1
MEGATRON_HEADER = struct.Struct("<9sQBQQ")
MEGATRON_TYPE_CODES = {2: 8, 4: 4}  # By bytes per id: uint16, and int32, whose bytes are our uint32's.
LLMC_HEADER = struct.Struct("<3i1012x")
LLMC_MAGIC = 20240520
LLMC_SHARD_TOKENS = 100_000_000


def write_nanogpt(job: Job) -> Iterator[Written]:
    """`.bin`: bare uint16, with the separator after each document."""
    with job.folder.create(f"{job.selection.name}.bin") as data:
        yield _write_separator_after(data, job.selection.blocks(), job.selection.file.separator)


def write_megatron(job: Job) -> Iterator[Written]:
    """`.bin`: bare ids, with the separator after each document, which is one sequence.

    `.idx`: magic, version 1, type code, the number of sequences and of document bounds; then
    int32 lengths, int64 byte offsets and int64 document bounds.
    """
    file = job.selection.file
    for stem, blocks in job.shards():
        with job.folder.create(f"{stem}.bin") as data, job.folder.create(f"{stem}.idx") as index:
            index.write(bytes(MEGATRON_HEADER.size))
            written = _write_separator_after(data, _indexed(blocks, index, _megatron_lengths), file.separator)
            _finish_megatron_index(index, written.n_docs, file.tokens.itemsize)
        yield written


def write_datatrove(job: Job) -> Iterator[Written]:
    """`.ds`: bare ids, with the separator after each document. `.ds.index`: uint64 cumulative ends.

    `.ds.metadata`: "tokenizer|bytes per id", the number of tokens, and that number for people.
    Each split has its own folder, because datatrove reads every file in the one that it is given.
    """
    file, tokenizer_name = job.selection.file, job.options.tokenizer_name or "tokenizer.json"
    for stem, blocks in job.shards():
        name = f"{job.selection.name}/{stem}.ds"
        with job.folder.create(name) as data, job.folder.create(f"{name}.index") as index:
            written = _write_separator_after(data, _indexed(blocks, index, _datatrove_ends), file.separator)
        with job.folder.create(f"{name}.metadata") as metadata:
            lines = f"{tokenizer_name}|{file.tokens.itemsize}", written.n_tokens, _metric(written.n_tokens)
            metadata.write("\n".join(map(str, lines)).encode())
        yield written


def write_llmc(job: Job) -> Iterator[Written]:
    """256 int32 (magic, version 1, the number of tokens, zeros), then uint16 with the separator before each document.

    Shards are of equal size, because llm.c stops at a last shard that is smaller than one batch.
    """
    shard_tokens = job.options.shard_tokens or LLMC_SHARD_TOKENS
    if shard_tokens > INT32_MAX:
        raise UserError(f"An llm.c shard holds at most {INT32_MAX:,} tokens. Lower `shard_tokens`.")
    n_tokens = sum(int(block.sizes.sum()) for block in job.selection.blocks())
    n_shards = -(-n_tokens // shard_tokens)
    borders = [n_tokens * number // n_shards for number in range(n_shards + 1)]

    n_docs, n_read = np.zeros(n_shards, np.int64), 0  # A document counts for the shard in which it begins.

    def chunks() -> Iterator[Ids]:
        nonlocal n_read
        for block in job.selection.blocks():
            begins = n_read + offsets(block.sizes)
            n_docs[:] += np.diff(begins[:-1].searchsorted(borders))
            n_read = int(begins[-1])
            yield from block.stream()

    stream, ids = chunks(), np.empty(0, np.uint16)
    for number, (start, stop) in enumerate(pairwise(borders)):
        with job.folder.create(f"{job.numbered(number)}.bin") as data:
            data.write(LLMC_HEADER.pack(LLMC_MAGIC, 1, stop - start))
            n_missing = stop - start
            while n_missing:
                taken, ids = np.split(ids if len(ids) else next(stream), [n_missing])
                data.write(taken)
                n_missing -= len(taken)
        yield Written(data.path, int(n_docs[number]), stop - start)


def _write_separator_after(data: Output, blocks: Iterable[Block], separator: int) -> Written:
    """Our own stream with its first token, a separator, moved to the end."""
    n_docs = n_tokens = 0
    for block in blocks:
        n_docs += len(block)
        for ids in block.stream():
            data.write(ids if n_tokens else ids[1:])
            n_tokens += len(ids)
    data.write(np.array([separator], ids.dtype))
    return Written(data.path, n_docs, n_tokens)


def _indexed(blocks: Iterable[Block], index: Output, entries: Callable[[Int64s], Ids]) -> Iterator[Block]:
    """Pass the blocks on, and append to `index` what `entries` makes of their documents' borders."""
    n_tokens = 0
    for block in blocks:
        borders = n_tokens + offsets(block.sizes)
        index.write(entries(borders))
        n_tokens = int(borders[-1])
        yield block


def _datatrove_ends(borders: Int64s) -> Ids:
    return borders[1:].astype("<u8")


def _megatron_lengths(borders: Int64s) -> Ids:
    lengths = np.diff(borders)
    if lengths.max() > INT32_MAX:
        raise UserError(f"Megatron holds at most {INT32_MAX:,} tokens in a document. Split the text into several.")
    return lengths.astype("<i4")


def _finish_megatron_index(index: Output, n_docs: int, id_bytes: int) -> None:
    """The offsets come from reading the lengths back, so no table of all documents is held."""
    n_tokens = 0
    for rows in batches(n_docs, BLOCK_DOCS):
        lengths = np.frombuffer(os.pread(index.fd, 4 * len(rows), MEGATRON_HEADER.size + 4 * int(rows[0])), "<i4")
        begins = n_tokens + offsets(lengths.astype(np.int64))
        index.write((begins[:-1] * id_bytes).astype("<i8"))
        n_tokens = int(begins[-1])
    for bounds in batches(n_docs + 1, BLOCK_DOCS):
        index.write(bounds.astype("<i8"))
    index.rewrite_header(MEGATRON_HEADER.pack(b"MMIDIDX\0\0", 1, MEGATRON_TYPE_CODES[id_bytes], n_docs, n_docs + 1))


def _metric(n_tokens: int) -> str:
    """1234567 as "1.23 MT"."""
    power = (len(str(n_tokens)) - 1) // 3
    return f"{n_tokens / 1000**power:.3g} {' kMGTP'[power].strip()}T"
