"""What the record formats share: finding a column, joining fields, and the words for what is missing."""

from collections.abc import Iterable, Iterator, Sequence

from tok_assets.errors import listing
from tok_assets.sources.documents import Batch
from tok_assets.sources.settings import Field
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import MAX_DOCUMENT_BYTES, too_large

DEFAULT_FIELDS = ("text",)


def column_number(field: Field, header: Sequence[str]) -> int | None:
    """The place, from 0, of a column. Case and surrounding spaces matter only where they tell columns apart."""
    if isinstance(field, int):
        return field - 1 if field <= len(header) else None
    exact = [at for at, name in enumerate(header) if name == field]
    found = exact or [at for at, name in enumerate(header) if name.strip().casefold() == field.strip().casefold()]
    return found[0] if len(found) == 1 else None


def missing_field(field: Field, present: Iterable[str]) -> tuple[str, str]:
    names = [f"{name!r:.60}" for name in present]
    problem = f"no column {field}" if isinstance(field, int) else f"no single field {field!r}"
    cause = f"{problem} (there {'is' if len(names) == 1 else 'are'} {listing(names) or 'none'})"
    return cause, "Set text_field to the field that holds the document."


def not_text(field: Field, kind: str) -> tuple[str, str]:
    return (
        f"the field {field!r} holds {kind}, not a string",
        "Set text_field to a field, or dotted path, that holds text.",
    )


def join_fields(values: Iterable[bytes]) -> bytes:
    return b"\n\n".join(filter(None, values))


def join_rows(batches: Iterable[Batch], reading: Reading) -> Iterator[Batch]:
    """One document of all rows. A row that does not end its line gets a line end, so that words stay apart."""
    joined = bytearray()
    for batch in batches:
        for text in filter(None, batch.texts):
            if joined and not joined.endswith(b"\n"):
                joined += b"\n"
            joined += text
        if len(joined) > MAX_DOCUMENT_BYTES:
            raise too_large(reading)
    document = bytes(joined)
    del joined
    yield reading.batch([document], [1])
