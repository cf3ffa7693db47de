"""The Parquet files that list the dropped documents and the kept ones."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus, Part
from tok_assets.curate.fields import field_columns, kinds_of, origin_columns
from tok_assets.curate.selection import Verdict
from tok_assets.curate.where import ORIGIN
from tok_assets.errors import printable
from tok_assets.hdf5.layout import Int64s
from tok_assets.ranges import offsets
from tok_assets.runtime.memory import return_freed_memory
from tok_assets.runtime.pool import batched

ROWS_AT_ONCE = 1 << 17  # Looking up their matches can read the index of every part, so many are looked up together.
GROUP_ROWS = 1 << 14  # Writing a row group takes about a kilobyte a row.
DROPPED = pa.schema({"file": pa.string(), "line": pa.int64(), "rule": pa.string(), "match": pa.string()})


def write_dropped(path: Path, verdicts: Sequence[Verdict]) -> None:
    """The rows go by rule, and then in the corpus's order."""
    with pq.ParquetWriter(path, DROPPED, compression="zstd") as writer:
        for rule, corpus, drops in verdicts:
            for at in range(0, len(drops.numbers), ROWS_AT_ONCE):
                own = _origins([corpus], drops.numbers[at : at + ROWS_AT_ONCE])
                other = None if drops.matches is None else _origins(drops.among, drops.matches[at : at + ROWS_AT_ONCE])
                for start in range(0, len(own), GROUP_ROWS):
                    rows = own.slice(start, GROUP_ROWS)
                    matches = pa.nulls(len(rows), pa.string())
                    if other is not None:
                        columns = (column.cast(pa.string()) for column in other.slice(start, GROUP_ROWS).columns)
                        matches = pc.binary_join_element_wise(*columns, ":")
                    cells = rows["file"].cast(pa.string()), rows["line"], pa.repeat(rule, len(rows)), matches
                    writer.write_table(pa.table([*cells], DROPPED.names))
    return_freed_memory()


def write_documents(path: Path, corpus: Corpus, fields: Sequence[str]) -> None:
    """Row i is document i. A hash of the documents' hashes ties the file to its tokens. Lists and objects are JSON."""
    kinds = kinds_of(corpus, [field for field in fields if field not in ORIGIN], "keep_fields", ORIGIN)
    kinds = {field: "text" if kind == "nested" else kind for field, kind in kinds.items()}

    def table_of(part: Part) -> pa.Table:
        return pa.table(origin_columns(corpus.folder, part) | field_columns(corpus.folder, part, kinds))

    hashes = xxhash.xxh3_128()
    with pq.ParquetWriter(path, table_of(corpus.manifest.parts[0]).schema, compression="zstd") as writer:
        for parts in batched(corpus.manifest.parts, lambda part: part.n_docs, GROUP_ROWS):
            writer.write_table(pa.concat_tables(map(table_of, parts)))
            hashes.update(b"".join(part.index(corpus.folder)["hash"].tobytes() for part in parts))
        writer.add_key_value_metadata({"hashes": hashes.hexdigest()})


def _origins(corpora: Sequence[Corpus], numbers: Int64s) -> pa.RecordBatch:
    """The corpus, file and line of documents that are counted through all the corpora."""
    order = numbers.argsort()
    corpus_names: list[str] = []
    files: list[str] = []
    places, lines = np.empty_like(numbers), np.empty_like(numbers)
    for corpus, span, wanted, rows in _by_span(corpora, numbers[order]):
        index, names = segments.read_index(corpus.folder, span)
        rows, own_files = np.arange(span.n_docs)[segments.kept_of(span)][rows], names.split(b"\0")
        is_used = np.bincount(index["file"][rows]) > 0
        places[order[wanted]] = len(files) + np.cumsum(is_used)[index["file"][rows]] - 1
        lines[order[wanted]] = span.first_line + index["line"][rows]
        files += [printable(os.fsdecode(own_files[at])) for at in np.flatnonzero(is_used)]
        corpus_names += [corpus.name] * int(is_used.sum())
    named = (pa.DictionaryArray.from_arrays(places, pa.array(each)) for each in (corpus_names, files))
    return pa.record_batch([*named, pa.array(lines)], ["corpus", "file", "line"])


def _by_span(corpora: Sequence[Corpus], numbers: Int64s) -> Iterator[tuple[Corpus, segments.Span, slice, Int64s]]:
    """Each span that holds some of the rising numbers, which of them, and their places among its kept documents."""
    spans = [(corpus, span) for corpus in corpora for span in corpus.spans()]
    starts = offsets([span.n_kept for _, span in spans])
    cuts = numbers.searchsorted(starts)
    for at in np.flatnonzero(np.diff(cuts)):
        wanted = slice(cuts[at], cuts[at + 1])
        yield *spans[at], wanted, numbers[wanted] - starts[at]
