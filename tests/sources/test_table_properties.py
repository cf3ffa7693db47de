"""Generated tables come back as they were written, and no bytes make the CSV reader crash."""

import csv
import io
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from source_files import BOM, read, read_with_lines

from tok_assets.errors import UserError
from tok_assets.sources import streams

BITS = ["word", "text", "Núñez", "雨", "7", " ", ",", ", ", ";", "\t", "|", '"', "\n", "\n\n", "\x85", "."]
CELLS = st.lists(st.sampled_from(BITS), max_size=6).map("".join)
FILES = [("a.csv", ","), ("a.csv", ","), ("a.csv", ";"), ("a.csv", "\t"), ("a.csv", "|"), ("a.tsv", "\t")]


@st.composite
def tables(draw):
    """A file's name and bytes, and the text column's cells with their lines."""
    name, delimiter = draw(st.sampled_from(FILES))
    width = draw(st.integers(1, 4))
    column = draw(st.integers(0, width - 1))
    header = ["id", "label", "", "Source URL"][:width]
    header[column] = draw(st.sampled_from(["text", "Text", "TEXT "]))
    rows = draw(st.lists(st.lists(CELLS, min_size=width, max_size=width).filter(header.__ne__), max_size=8))
    if delimiter == "\t":  # Such a cell may read as rows of a file without quoting.
        rows = [row for row in rows if not any("\t" in cell and "\n" in cell for cell in row)]
    titles = draw(st.sampled_from([[], [], [["Survey 2026"]], [["Survey 2026", *[""] * (width - 1)], []]]))
    titles = titles if sum(map(bool, header)) > 1 else []
    out, cells = io.StringIO(), []
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([*titles, header])
    for row in rows:
        out.write("\n" * draw(st.sampled_from([0, 0, 0, 1])))
        cells.append((row[column], out.getvalue().count("\n") + 1))
        writer.writerow(row)
    text = out.getvalue().removesuffix("\n" * draw(st.booleans())).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return name, BOM * draw(st.booleans()) + text.encode(), cells


@pytest.mark.slow
@settings(max_examples=300)
@given(tables(), st.integers(4, 200))
def test_a_written_table_is_read_back(table, block_bytes):
    name, content, cells = table
    with patch.object(streams, "BLOCK_BYTES", block_bytes):
        assert read_with_lines(name, content) == [(text, line) for text, line in cells if text.strip()]


@settings(max_examples=300)
@given(
    st.sampled_from(["a.csv", "a.tsv"]),
    st.lists(st.sampled_from([*(bit.encode() for bit in BITS), b"\r", b"\xff"]) | st.binary(max_size=2), max_size=40),
    st.sampled_from(["text", 1, 2, ("text", "word"), (2, "text")]),
    st.sampled_from([None, True, False]),
    st.sampled_from(["fail", "skip"]),
)
def test_any_bytes_give_their_own_text_or_a_message(name, bits, text_field, header, on_error):
    content = b"".join(bits)
    try:
        documents = read(name, content, text_field=text_field, header=header, on_error=on_error)
    except UserError as error:
        assert str(error).startswith(name) and on_error == "fail"
    else:
        assert set("".join(documents).encode()) <= set(content + b"\n")
