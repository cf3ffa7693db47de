"""Markers, lines and paragraphs against a plain twin, wherever blocks and slices happen to end."""

import itertools
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from source_files import BOM, read_with_lines
from support import MARK

from tok_assets.sources import division, streams

MARKERS = [MARK, "", "===", "=", "=a=", "é=", "= ", " ", "\n=\n", "\n\n", "=\n"]
BITS = ["a", "word ", "é", "🌧", " ", "\t", "\n", "\n", "\n\n", "\r\n", "\r\n\r\n", "\r", "=", "==", "\u2028", "<|"]


def twin(text, marker, split):
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    found, line = [], 1
    for at, stretch in enumerate(text.split(marker) if marker else [text]):
        taken = at > 0 and stretch.startswith("\n")
        rows = list(enumerate(stretch[taken:].split("\n"), line + taken))
        border = {"file": lambda row: 0, "line": lambda row: row[0], "paragraph": lambda row: not row[1].strip(" \t")}
        for _, group in itertools.groupby(rows, border[split]):
            numbers, texts = zip(*group, strict=True)
            found.append(("\n".join(texts), numbers[0]))
        line += stretch.count("\n") + marker.count("\n")
    return [(text, line) for text, line in found if text.strip()]


@settings(max_examples=400)
@given(st.data(), st.sampled_from(MARKERS), st.integers(4, 48), st.integers(4, 200), st.booleans())
def test_documents_and_their_lines_are_the_twins(data, marker, block_bytes, slice_bytes, has_bom):
    split = "file" if "\n" in marker else data.draw(st.sampled_from(["file", "line", "paragraph"]))
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8", "utf-16"]))
    header = split == "line" and data.draw(st.booleans())
    text = "".join(data.draw(st.lists(st.sampled_from([*BITS, marker, marker]), min_size=10, max_size=120)))
    content = BOM * (has_bom and encoding == "utf-8") + text.encode(encoding)
    sizes = {"BLOCK_BYTES": block_bytes, "LONG_BLOCKS": data.draw(st.sampled_from([0, 0, 1, 8]))}
    with patch.multiple(streams, **sizes), patch.object(division, "SLICE_BYTES", slice_bytes):
        found = read_with_lines("a.txt", content, marker=marker, split=split, header=header, encoding=encoding)
    assert found == [(text, line) for text, line in twin(text, marker, split) if not (header and line == 1)]
