"""The limit for a source: bare parsing, encoding and synced writing, on every core, and nothing else.

    limit.py TOKENIZER_JSON ENGINE FORMAT SOURCE_DIR OUT_DIR

Each process takes every n-th file. It checks nothing, keeps no corpus and does not join its output.
The format `corpora` is JSON Lines, with a synced HDF5 file of ids and tokenizer for each input file.
"""

import csv
import io
import json
import multiprocessing
import os
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import msgspec
import numpy as np

BATCH_BYTES = 1 << 20
BORDER = "\uffff"


class Record(msgspec.Struct, gc=False):
    text: str


def opened(path: str) -> IO[bytes]:
    if path.endswith(".gz"):
        from isal import igzip

        return igzip.open(path)
    return open(path, "rb")


def parse(format: str, path: str) -> Iterator[list[Any]]:
    """Lists of documents, as bytes or strings."""
    with opened(path) as file:
        if format in ("jsonl", "lines"):
            decoder = msgspec.json.Decoder(Record)
            while block := file.read(BATCH_BYTES) + file.readline():
                yield block.splitlines() if format == "lines" else [each.text for each in decoder.decode_lines(block)]
        elif format == "text":
            yield [file.read()]
        elif format == "json":
            yield from ([each.text] for each in msgspec.json.decode(file.read(), type=list[Record]))
        elif format == "csv":
            csv.field_size_limit(1 << 30)
            yield from ([row[1]] for row in csv.reader(io.TextIOWrapper(file, "utf-8", newline="")))
        elif format == "parquet":
            import pyarrow.parquet

            for rows in pyarrow.parquet.ParquetFile(path).iter_batches(256):
                yield rows["text"].cast(pyarrow.binary()).to_pylist()
        elif format == "zip":
            from isal import isal_zlib

            zipfile.zlib = isal_zlib
            with zipfile.ZipFile(file) as archive:
                yield from ([archive.read(info)] for info in archive.infolist())


def engine_for(tokenizer_json: str, engine: str) -> Callable[[list[Any]], np.ndarray]:
    if engine == "gigatoken":
        import gigatoken

        with open(tokenizer_json, "rb") as file:
            spec = json.load(file)
        spec["added_tokens"] = [spec["added_tokens"][0] | {"content": BORDER, "id": 65535}]
        fast, border = gigatoken.Tokenizer.from_json(json.dumps(spec)), BORDER.encode()
        return lambda texts: fast.encode(border.join(map(str.encode, texts) if isinstance(texts[0], str) else texts))
    import tokenizers

    tokenizers.set_max_threads(1)
    plain = tokenizers.Tokenizer.from_file(tokenizer_json).compile()
    options = {"add_special_tokens": False, "encode_special_tokens": True}
    return lambda texts: np.concatenate(
        [np.from_dlpack(each.ids_dlpack) for each in plain.encode_batch(texts, **options)]
    )


def batches(lists: Iterable[list[Any]]) -> Iterator[list[Any]]:
    batch, n_bytes = [], 0
    for texts in lists:
        batch += texts
        n_bytes += sum(map(len, texts))
        if n_bytes >= BATCH_BYTES // 2:
            yield batch
            batch, n_bytes = [], 0
    if batch:
        yield batch


def work(tokenizer_json: str, engine: str, format: str, paths: list[str], out: str) -> None:
    encode = engine_for(tokenizer_json, engine)
    if format == "corpora":
        return write_each(encode, tokenizer_json, paths, out)
    with open(out, "wb") as file:
        for texts in batches(texts for path in paths for texts in parse(format, path)):
            file.write(encode(texts).astype(np.uint16))
        file.flush()
        os.fsync(file.fileno())
    return None


def write_each(encode: Callable[[list[Any]], np.ndarray], tokenizer_json: str, paths: list[str], out: str) -> None:
    import h5py

    tokenizer = np.fromfile(tokenizer_json, np.uint8)
    for number, path in enumerate(paths):
        with h5py.File(f"{out}.{number}.h5", "w") as file:
            file["tokens"] = np.concatenate(
                [encode(texts).astype(np.uint16) for texts in batches(parse("jsonl", path))]
            )
            file["tokenizer"] = tokenizer
            file.flush()
            os.fsync(file.id.get_vfd_handle())


def main(tokenizer_json: str, engine: str, format: str, source: str, out: str) -> None:
    os.makedirs(out, exist_ok=True)
    paths = sorted(f"{folder}/{name}" for folder, _, names in os.walk(source) for name in names)
    n_cores = os.cpu_count() or 1
    shares = [(tokenizer_json, engine, format, paths[n::n_cores], f"{out}/{n}.bin") for n in range(n_cores)]
    with multiprocessing.get_context("fork").Pool(n_cores) as pool:
        pool.starmap(work, shares)


if __name__ == "__main__":
    main(*sys.argv[1:])
