"""The rule `where`: an SQL expression over a document's fields, its `text` and its `path`."""

import functools
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tok_assets.corpus.model import Corpus, Part
from tok_assets.curate import sql
from tok_assets.curate.cache import drops_by_part
from tok_assets.curate.rule import Context, Drops
from tok_assets.curate.words import readable
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.sources.settings import ReadSettings

if TYPE_CHECKING:
    from tok_assets.curate.fields import Kinds

ORIGIN = ("file", "line")

_thread = threading.local()  # It keeps its connection, which takes 20 ms to open.


def fields_to_store(settings: ReadSettings) -> tuple[str, ...]:
    used = sql.fields_of(settings.where) if settings.where else ()
    return tuple(sorted({*used, *set(settings.keep_fields).difference(ORIGIN)} - {"text"}))


def unwanted(corpus: Corpus, context: Context) -> Drops:
    from tok_assets.curate.fields import kinds_of

    where = context.sources[corpus.name].settings.where or ""
    kinds = kinds_of(corpus, sorted(set(sql.fields_of(where)) - {"text"}), "where", ("text", "path"))
    judge = functools.partial(_judge_part, where, "text" in sql.fields_of(where), kinds)
    return drops_by_part(corpus, context, "Selecting", fingerprint(where, kinds), judge, _name_with_fields)


def _name_with_fields(part: Part) -> str:
    return fingerprint(part.digest, [(span.index_checksum, span.fields_checksum, span.keep) for span in part.spans])


def _judge_part(where: str, needs_text: bool, kinds: "Kinds", folder: Path, part: Part) -> bytes:
    import duckdb
    import pyarrow as pa

    from tok_assets.curate.fields import field_columns, origin_columns

    connection = _thread.connection = getattr(_thread, "connection", None) or sql.connect()
    try:
        columns = field_columns(folder, part, kinds)
        if "path" in kinds and not kinds["path"]:  # Records that have a `path` of their own mean that one.
            columns["path"] = origin_columns(folder, part)["file"]
        if needs_text:
            texts = readable(part.read(folder)[0])
            columns["text"] = pa.array(texts.each(), pa.large_binary(), size=part.n_docs).view(pa.large_string())
        connection.register("documents", pa.table(_nested(columns) or {"": pa.nulls(part.n_docs)}))
        # This is only checked, not run. In a condition, duckdb refuses what joins or multiplies rows, as `unnest` does.
        connection.sql(f"FROM documents WHERE ({where}\n) IS NULL")
        (kept,) = connection.sql(sql.query_of(where)).to_arrow_table().columns
        connection.unregister("documents")
    except (duckdb.Error, pa.ArrowException, OverflowError) as error:
        types = "".join(f"; {field} holds {kind}" for field, kind in kinds.items() if kind)
        raise sql.refusal(where, str(error).partition("\n")[0].rstrip(".") + types) from None
    if len(kept) != part.n_docs or kept.type != pa.bool_():
        raise sql.refusal(where, "it must give true or false for each document")
    return np.flatnonzero(~kept.to_numpy().astype(np.bool_)).tobytes()


def _nested(columns: dict[str, Any]) -> dict[str, Any]:
    """Dotted paths become structs, as SQL writes them. They also keep their whole names, for use in quotes."""
    import pyarrow as pa

    inner: dict[str, dict[str, Any]] = {}
    for first, _, rest in (path.partition(".") for path in columns if "." in path):
        inner.setdefault(first, {})[rest] = columns[f"{first}.{rest}"]
    structs = {}
    for first, members in ((first, _nested(each)) for first, each in inner.items()):
        mask = columns[first].is_null() if first in columns else None
        structs[first] = pa.StructArray.from_arrays(list(members.values()), list(members), mask=mask)
    return columns | structs
