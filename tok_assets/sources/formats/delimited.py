"""CSV and TSV, as programs write them and as spreadsheets save them.

Cells are parsed as Latin-1, which keeps their UTF-8 bytes as they are and is the fastest way through `csv`.
"""

import codecs
import csv
import functools
import io
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tok_assets.sources import conversations
from tok_assets.sources.columns import columns_of_cells, note_names
from tok_assets.sources.documents import Batch
from tok_assets.sources.formats.fields import DEFAULT_FIELDS, column_number, join_fields, missing_field
from tok_assets.sources.settings import Field
from tok_assets.sources.state import Reading
from tok_assets.sources.streams import BLOCK_BYTES, after_last_line, chunks, first_bad_byte, not_in_encoding, only_utf8

MAX_CELL_BYTES = 64 << 20  # A quote that is never closed makes one cell of the rest, at eight times its size.

_SAMPLE_ROWS = 50  # The header is looked for among this many rows.
_SAMPLE_BYTES = 16 << 20  # The sample follows a quoted cell of many lines this far.
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\uffff"  # No Latin-1 text holds it. It serves a table of one column, in which commas are text.
_MARK = codecs.BOM_UTF8.decode("latin-1")
_QUOTED = re.compile(r'"[^"]*+"?|\n')  # It matches a quoted stretch or the line's end.
_ESCAPED_CELL = re.compile(r'(^|\t)"([^"\\\t]*+\\["\\])++[^"\\\t]*+"(\t|$)')
_QUOTE_ADVICE = 'Close the quote, and write one in a cell as "".'
_ESCAPE_ADVICE = 'If a backslash escapes quotes here, as Spark and MySQL write them, set escape = "\\\\".'
_COLUMN_NAME = re.compile(r"(?![\d\s.,-]+$)(\S+ ){0,3}\S*(?<![.!?])")

Row = tuple[int, list[str] | str]  # A row is its first line, and its cells or the reason why it has none.


class Dialect(NamedTuple):
    delimiter: str
    has_quotes: bool = True
    skips_spaces: bool = False
    escape: str | None = None


class Layout(NamedTuple):
    dialect: Dialect
    header: list[str]  # It is empty if the table has no header.
    header_line: int
    width: int
    columns: list[int]
    chat_fields: tuple[str, ...] = ()  # If the rows are conversations, `columns` has these fields.


def read_tsv(stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    return read_csv(stream, reading, is_tsv=True)


def read_csv(stream: io.BufferedReader, reading: Reading, *, is_tsv: bool = False) -> Iterator[Batch]:
    csv.field_size_limit(MAX_CELL_BYTES)
    blocks = (io.BytesIO(chunk.data) for chunk in chunks(stream, after_last_line, reading))
    lines = itertools.chain.from_iterable(io.TextIOWrapper(block, "latin-1", newline="\n") for block in blocks)
    sample = _sample(lines)
    # A row that cannot be read gets this advice too, since a backslash before a quote is a likely cause.
    may_escape = reading.settings.escape is None and any('\\"' in text for text in sample)
    hint = f"{_ESCAPE_ADVICE} " * may_escape
    layout = _find_layout(sample, is_tsv, reading)
    if layout is None:
        if any(text.strip(f'{_DELIMITERS}" \t\n') for text in lines):
            raise reading.refusal(f"its first {len(sample):,} rows are empty", "Remove them.", 1)
        return
    dialect, header, header_line, width, columns, chat_fields = layout
    if may_escape and dialect.delimiter == "\t":  # There, quotes that do not pair up would pass for text.
        for line in (line for line, text in enumerate(sample, 1) if '\\"' in text and _ESCAPED_CELL.search(text)):
            raise reading.refusal('a quoted cell holds \\"', f'{hint}If it is text, set escape = "".', line)
    # Files that were joined with `cat` repeat their header, perhaps after a byte-order mark or in another order.
    first_names = {cell: name for name in header for cell in (name, _MARK + name, f'{_MARK}"{name}"')}
    texts: list[bytes] = []
    starts: list[int] = []
    n_bytes = 0
    note_names(map(str.strip, _names(header)) if reading.fields else (), reading.tally)
    places, stored = _places(header, reading), dict[int, list[str]]()  # The fields of each row, by its line.
    for line, cells in _rows(itertools.chain(sample, lines), dialect):
        if line <= header_line:
            if line < header_line and _n_filled(cells):
                reading.pass_over(reading.file, "a row above the header", line)
        elif isinstance(cells, str):
            reading.reject_record(line, f"broken quoting ({cells})", hint + _QUOTE_ADVICE)
        elif len(cells) != width and (len(cells) < width or _n_filled(cells[width:])):
            if _n_filled(cells):
                cause = f"the row {_names(cells)[0][:20]!r}… has {len(cells)} cell{'s' * (len(cells) > 1)}, not {width}"
                reading.reject_record(line, cause, f"{hint}Put quotes around a cell that holds {dialect.delimiter!r}.")
        elif cells[0] in first_names and sorted(again := [first_names[cells[0]], *cells[1:]]) == sorted(header):
            columns = columns if again == header else [again.index(header[column]) for column in columns]
            header, places = again, _places(again, reading)
            reading.pass_over(reading.file, "the header again", line)
        else:
            if chat_fields:
                texts.append(_conversation(cells, header, columns, chat_fields, line, reading))
                if not texts[-1]:
                    texts.pop()
                    continue
            elif len(columns) == 1:
                texts.append(cells[columns[0]].encode("latin-1"))
            else:
                texts.append(join_fields(cells[column].encode("latin-1") for column in columns))
            starts.append(line)
            if places:
                stored[line] = _names(["" if place is None else cells[place] for place in places])
            n_bytes += len(texts[-1]) + 1
            if n_bytes > BLOCK_BYTES:
                yield _checked(texts, starts, stored, reading)
                texts, starts, stored, n_bytes = [], [], {}, 0
    yield _checked(texts, starts, stored, reading)


def _conversation(
    cells: list[str], header: list[str], columns: list[int], fields: tuple[str, ...], line: int, reading: Reading
) -> bytes:
    """The row as a document. It is empty if the row is left out."""
    try:
        values = [cell.encode("latin-1").decode() for cell in cells]
    except UnicodeDecodeError:
        reading.reject_record(line, *not_in_encoding(reading))
        return b""
    record = dict(zip((name.strip().casefold() for name in _names(header)), values, strict=False))
    record |= {field: values[column] for field, column in zip(fields, columns, strict=True)}
    return conversations.document_of(record, fields, line, reading) or b""


def _sample(lines: Iterator[str]) -> list[str]:
    """The first lines, up to a place outside quotes, so that the lines of a quoted cell do not pass for rows."""
    sample: list[str] = []
    n_quotes = n_bytes = 0
    for text in lines:
        sample.append(text)
        n_quotes += text.count('"')
        n_bytes += len(text) + 64  # Each string costs about 64 bytes besides its text.
        if (len(sample) >= 20 * _SAMPLE_ROWS and n_quotes % 2 == 0) or n_bytes > _SAMPLE_BYTES:
            break
    return sample


def _places(header: list[str], reading: Reading) -> list[int | None]:
    return [column_number(field, _names(header)) for field in reading.fields]


def _checked(texts: list[bytes], starts: list[int], stored: dict[int, list[str]], reading: Reading) -> Batch:
    is_valid = first_bad_byte(b"\n".join(texts)) is None
    batch = reading.batch(texts, starts) if is_valid else only_utf8(texts, starts, reading, by_line=True)
    if stored:
        batch.columns = columns_of_cells([stored[line] for line in batch.lines], reading.fields, reading.tally)
    return batch


def _rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """Parse lines into rows. After a row with broken quotes, go on at its second line, so that no row is lost."""
    source = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []
    line = 1
    while True:
        quoting = csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE
        options = {"delimiter": dialect.delimiter, "quoting": quoting, "skipinitialspace": dialect.skips_spaces}
        replayed = (again.popleft() for _ in range(len(again)))
        # `taken` notes the lines of the current row, without a Python call for each.
        noted = itertools.filterfalse(taken.append, itertools.chain(replayed, source))
        prepared = map(functools.partial(_only_escapes, dialect), noted) if dialect.escape else noted
        try:
            for cells in csv.reader(prepared, strict=True, escapechar=dialect.escape, **options):  # type: ignore[arg-type]
                if (
                    len(taken) > 1
                    and dialect.delimiter == "\t"
                    and not dialect.escape
                    and _are_whole_rows(taken, cells)
                ):
                    yield from enumerate((text.removesuffix("\n").split("\t") for text in taken), line)
                else:
                    yield line, cells
                line += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            # Many TSV files have no quoting at all, and a quote in them is text.
            is_text = dialect.delimiter == "\t" and "field limit" not in str(error)
            yield line, taken[0].removesuffix("\n").split("\t") if is_text else _explain(error)
            again.extendleft(reversed(taken[1:]))
            taken.clear()
            line += 1


def _only_escapes(dialect: Dialect, text: str) -> str:
    """Prepare a line for `csv`, which drops every escape sign. Spark leaves `C:\\new` as it is, and `\\N` is null."""
    sign, delimiter = dialect.escape or "", dialect.delimiter
    if sign not in text:
        return text

    def prepared(pair: re.Match[str]) -> str:
        before, after = text[pair.start() - 1 : pair.start()], text[pair.end() : pair.end() + 1]
        if pair[1] == "N" and before in delimiter and after in (delimiter, "\n", ""):
            return ""
        return pair[0] if pair[1] in (sign, '"', "\n", delimiter) else sign + pair[0]

    return re.sub(f"{re.escape(sign)}(.)", prepared, text, flags=re.DOTALL)


def _are_whole_rows(lines: list[str], cells: list[str]) -> bool:
    """Whether what parsed as one quoted cell is really a quotation over several rows of a TSV file without quoting."""
    if len(cells) == 1 or any(("\t" in cell) != ("\n" in cell) for cell in cells):
        return False
    return all(text.count("\t") == len(cells) - 1 and text[0] != "\t" and '""' not in text for text in lines)


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a quote is not closed within {MAX_CELL_BYTES >> 20} MiB; a longer cell needs JSON Lines"
    return "a quote is never closed" if "end of data" in str(error) else "text follows a closing quote"


def _find_layout(sample: list[str], is_tsv: bool, reading: Reading) -> Layout | None:
    """Find the delimiter, the header and the text columns. A file without rows has no layout."""
    settings = reading.settings
    escape = settings.escape or None
    dialects = {
        delimiter: _dialect(sample, Dialect(delimiter, escape=escape)) for delimiter in (*_DELIMITERS, _NO_DELIMITER)
    }
    one_column = dialects["\t" if is_tsv else _NO_DELIMITER]  # TSV keeps its own rule for quotes.
    tables = {dialect: _first_rows(sample, dialect) for dialect in dialects.values()}
    if any(not rows and _is_sound(sample, dialect) for dialect, rows in tables.items()):
        return None

    def by_names(fields: tuple[Field, ...]) -> Layout | None:
        named = (_named_layout(dialect, rows, fields) for dialect, rows in tables.items())
        found = [layout for layout in named if layout and (layout.width > 1 or layout.dialect == one_column)]
        return max(found, key=lambda layout: _credibility(layout, tables[layout.dialect], sample), default=None)

    has_names = settings.header is not False and any(isinstance(field, str) for field in settings.fields)
    if has_names and not settings.chat_field and (layout := by_names(settings.fields)):
        return layout
    for shape in conversations.SHAPES if settings.header is not False else ():
        if (fields := conversations.chat_fields(shape, settings)) and (layout := by_names(fields)):
            below = [cells[0] for line, cells in tables[layout.dialect] if line > layout.header_line][:1]
            if layout.width > 1 or settings.chat_field or any(map(conversations.may_be_messages, below)):
                return layout._replace(chat_fields=fields)
    if settings.chat_field:
        raise reading.refusal(f"no header names {settings.chat_field!r}", "Correct chat_field.", 1)
    # Without a name to go by, commas in a TSV file are text.
    usable = [dialect for dialect, rows in tables.items() if rows and (dialect == one_column or not is_tsv)]
    if not usable:
        raise reading.refusal("broken quoting", f"{_QUOTE_ADVICE} {_ESCAPE_ADVICE}", 1)
    dialect = max(usable, key=lambda dialect: (_regularity(tables[dialect]), dialect == one_column))
    return _layout_by_place(dialect, tables[dialect], reading)


def _credibility(layout: Layout, rows: list[tuple[int, list[str]]], sample: list[str]) -> tuple[bool, float, int]:
    """Rank a layout. What looks like a header below broken quoting is likely a line of a quoted cell."""
    return _is_sound(sample[: layout.header_line], layout.dialect), _fit(rows, layout.width), -layout.header_line


def _is_sound(lines: list[str], dialect: Dialect) -> bool:
    return all(isinstance(cells, list) for _, cells in _rows(lines, dialect))


def _dialect(sample: list[str], plain: Dialect) -> Dialect:
    """Whether a table with this delimiter has quoting, and a space after each delimiter."""
    delimiter = plain.delimiter
    if delimiter == "\t":
        try:
            deque(csv.reader(sample, delimiter=delimiter, escapechar=plain.escape, strict=True), maxlen=0)
        except csv.Error as error:
            return plain._replace(has_quotes="end of data" in str(error))  # The sample may end inside a cell.
        return plain
    if not any(f"{delimiter} " in text for text in sample):
        return plain
    first_lines = (sample[line - 1] for line, _ in _first_rows(sample, plain._replace(skips_spaces=True)))
    later_cells = [cell for text in first_lines for cell in _QUOTED.sub("", text).split(delimiter)[1:] if cell]
    return plain._replace(skips_spaces=bool(later_cells) and all(cell[0] == " " for cell in later_cells))


def _first_rows(sample: list[str], dialect: Dialect) -> list[tuple[int, list[str]]]:
    rows = ((line, cells) for line, cells in _rows(sample, dialect) if isinstance(cells, list) and _n_filled(cells))
    return list(itertools.islice(rows, _SAMPLE_ROWS))


def _named_layout(dialect: Dialect, rows: list[tuple[int, list[str]]], fields: tuple[Field, ...]) -> Layout | None:
    """The first row that names the fields, if all above it are titles: shorter, or set off by an empty row.

    A row of data can hold the word "text" too, and then the real header is above it.
    """
    widest_above = 0
    ends = [line + sum(cell.count("\n") for cell in cells) for line, cells in rows]
    gaps = [False, *(line > end + 1 for (line, _), end in zip(rows[1:], ends, strict=False)), False]
    for at, (line, cells) in enumerate(rows):
        columns = [column_number(field, _names(cells)) for field in fields]
        filled = [place for place, cell in enumerate(cells, 1) if cell.strip(" \t")]
        width = filled[-1] if len(filled) > 1 else 1  # pandas leaves the first column's name empty.
        is_set_off = at <= 3 and gaps[at] and not gaps[at + 1] and not any(map(str.isdigit, cells))
        if None not in columns and (widest_above < width or is_set_off):
            return Layout(dialect, cells, line, len(cells), [column for column in columns if column is not None])
        widest_above = max(widest_above, width)
    return None


def _layout_by_place(dialect: Dialect, rows: list[tuple[int, list[str]]], reading: Reading) -> Layout:
    """The layout where no header names the fields. Without `header`, a first row that may be data stops the build."""
    settings = reading.settings
    line, cells = rows[0]
    if settings.header is not False:  # Titles have one cell.
        line, cells = next((row for row in rows[:5] if _n_filled(row[1]) > 1), rows[0])
    names = _names(cells)
    is_single = settings.fields == DEFAULT_FIELDS and len(cells) == 1
    columns = []
    for field in (1,) if is_single else settings.fields:
        if settings.header is False and isinstance(field, str):
            raise reading.refusal("with header = false, columns have no names", "Set text_field to a column number.")
        if (column := column_number(field, names)) is None:
            cause, fix = missing_field(field, names)
            raise reading.refusal(cause, f"{fix} If there is no header, set header = false and a column number.", line)
        columns.append(column)
    if settings.header is False:
        return Layout(dialect, [], 0, len(cells), columns)
    pattern = re.compile(r"[\w-]+") if is_single else _COLUMN_NAME
    if settings.header is None and not all(pattern.fullmatch(name.strip()) for name in names):
        cause = f"the first row, {dialect.delimiter.join(names)!r:.80}, may be a header or a document"
        raise reading.refusal(cause, "Set header = true or header = false.", line)
    return Layout(dialect, cells, line, len(cells), columns)


def _regularity(rows: list[tuple[int, list[str]]]) -> tuple[bool, float]:
    """Rank a delimiter: the right one divides the first rows, and nearly all rows alike."""
    widths = [len(cells) for _, cells in rows]
    width = max(widths, key=widths.count)
    if width == 1:
        return False, widths.count(1) / len(widths)
    # A single word on top is the name of the only column, unless a row of names follows it.
    has_title = " " in rows[0][1][0] or all(map(str.isidentifier, rows[widths.index(width)][1]))
    is_table = _fit(rows, width) > 0.7 and (widths[0] > 1 or has_title)
    return is_table, _fit(rows, width) if is_table else 0.0


def _fit(rows: list[tuple[int, list[str]]], width: int) -> float:
    return sum(len(cells) == width for _, cells in rows) / len(rows)


def _names(cells: list[str]) -> list[str]:
    return [cell.encode("latin-1").decode(errors="replace") for cell in cells]


def _n_filled(cells: list[str] | str) -> int:
    return sum(1 for cell in cells if cell.strip(" \t"))
