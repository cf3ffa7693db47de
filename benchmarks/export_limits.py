"""The limits of the exports that do more than copy: the bare work and synced writing, on every core.

Each process takes every n-th document and writes a file of its own. Nothing is checked.
"""

import multiprocessing
import os
import time
from pathlib import Path
from typing import IO

import h5py
import msgspec
import numpy as np

WIDTH = 512


def npy(documents: list[np.ndarray], tokenizer: str, out: IO[bytes]) -> None:
    rows = np.zeros((len(documents), WIDTH), documents[0].dtype)
    for row, ids in zip(rows, documents, strict=True):
        row[: len(ids)] = ids[:WIDTH]
    np.save(out, rows)


def examples(documents: list[np.ndarray], tokenizer: str, out: IO[bytes]) -> None:
    encode = msgspec.json.Encoder().encode
    for ids in documents:
        out.writelines(encode({"input_id": ids[at : at + WIDTH].tolist()}) + b"\n" for at in range(0, len(ids), WIDTH))


def text(documents: list[np.ndarray], tokenizer: str, out: IO[bytes]) -> None:
    import tokenizers

    decode = tokenizers.Tokenizer.from_str(tokenizer).compile().decode
    out.writelines(decode(ids.tolist(), skip_special_tokens=False).encode() for ids in documents)


LIMITS = {limit.__name__: limit for limit in (npy, examples, text)}


def run_limit(format: str, path: Path, max_tokens: int, stem: Path) -> None:
    n_cores = os.cpu_count() or 1
    with multiprocessing.get_context("fork").Pool(n_cores) as pool:
        pool.starmap(_work, [(format, path, max_tokens, share, n_cores, stem) for share in range(n_cores)])


def time_parquet(exported: Path, copy: Path) -> float:
    """One `write_table` of an export's own rows, which are in memory already, with its options and row groups."""
    import pyarrow.parquet as pq

    from tok_assets.exports.formats.parquet import WRITER_OPTIONS

    file = pq.ParquetFile(exported)
    rows, started = file.read(), time.perf_counter()
    with copy.open("wb") as out:
        pq.write_table(rows, out, row_group_size=-(-len(rows) // file.num_row_groups), **WRITER_OPTIONS)
        out.flush()
        os.fsync(out.fileno())
    return time.perf_counter() - started


def _work(format: str, path: Path, max_tokens: int, share: int, n_shares: int, stem: Path) -> None:
    with h5py.File(path) as file:
        stored, docs, tokenizer = file["tokens"], file["docs"][:], file["tokenizer"][:].tobytes().decode()
        tokens = np.asarray(np.memmap(path, stored.dtype, "r", stored.id.get_offset(), stored.shape))
    tokens = tokens[: max_tokens or None]
    borders = [*docs[docs < len(tokens)].tolist(), len(tokens)]
    documents = [tokens[borders[at] + 1 : borders[at + 1]] for at in range(share, len(borders) - 1, n_shares)]
    with open(f"{stem}{share}", "wb", 1 << 20) as out:
        LIMITS[format](documents, tokenizer, out)
        out.flush()
        os.fsync(out.fileno())
