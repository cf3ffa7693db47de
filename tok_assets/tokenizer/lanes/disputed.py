"""The code points that a fast lane and `tokenizers` treat differently, and a quick search for them.

The libraries follow different versions of Unicode. The tests sweep every code point to keep these lists whole.
"""

from collections import defaultdict

import numpy as np

from tok_assets.hdf5.layout import Int64s

# Only gigatoken knows Unicode 17. These are its new letters and digits, marks, and punctuation and symbols.
LETTERS = (
    "88F C5C CDC A7CE-A7CF A7D2 A7D4 A7F1 10940-10959 10EC5-10EC7 11DB0-11DDB 11DE0-11DE9 16EA0-16EB8 16EBB-16ED3 "
    "16FF2-16FF6 187F8-187FF 18D09-18D1E 18D80-18DF2 1E6C0-1E6DE 1E6E0-1E6E2 1E6E4-1E6E5 1E6E7-1E6ED 1E6F0-1E6F4 "
    "1E6FE-1E6FF 2B73A-2B73F 2CEA2-2CEAD 323B0-33479"
)
MARKS = "1ACF-1ADD 1AE0-1AEB 10EFA-10EFB 11B60-11B67 1E6E3 1E6E6 1E6EE-1E6EF 1E6F5"
SYMBOLS = (
    "20C1 2B96 FBC3-FBD2 FD90-FD91 FDC8-FDCE 10ED0-10ED8 1CCFA-1CCFC 1CEBA-1CED0 1CEE0-1CEF0 1F6D8 1F777-1F77A "
    "1F8D0-1F8D8 1FA54-1FA57 1FA8A 1FA8E 1FAC8 1FACD 1FAEA 1FAEF 1FBFA"
)
CASE = "295"  # Since Unicode 17, this letter is no longer lower case.
# tokenizers 0.x normalizes by Unicode 9. These have gained a combining class or a composition since.
NFC = (
    "7FD 897-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1ADD 1AE0-1AEB 1DF6-1DFA A82C 105D2 105DA 10D24-10D27 "
    "10D69-10D6D 10EAB-10EAC 10EFA-10EFF 10F46-10F50 10F82-10F85 11070 1133B 11382-113D0 1145E 11839-1183A 11930-11943 "
    "119E0 11A34 11A47 11A99 11D42-11D45 11D97 11F41-11F42 1611E-1612F 16D67-16D69 16FF0-16FF1 1E08F 1E130-1E136 1E2AE "
    "1E2EC-1E2EF 1E4EC-1E4EF 1E5EE-1E5EF 1E6E3 1E6E6 1E6EE-1E6EF 1E6F5"
)
# splintr knows more marks, format characters and punctuation than BERT's steps in tokenizers do, and more capitals.
BERT = (
    "61D 890-891 8CA-8E2 9FD A76 AFA-AFF B55 C04 C77 C84 D00 D81 ECE 166D 1734 180F 1885-1886 1B4E-1B4F 1B7D-1B7F 1DFB "
    "2E43-2E4F 2E52-2E5D A8C5 A8FF A9BD 105C9-105E4 10D6E 10EAD 10F55-10F89 11070-11FFF 12FF1-12FF2 13430-13455 "
    "16D6A-16D6F 16E97-16E9A 16F4F 16FE2-16FE4 1CF00-1CF46 1E000-1E02A 1E5FF 1E944-1E95F 2B820-2B91F"
)
LOWERCASE = "A7DD A7E2 AB6C-AB6D 1DF40-1DF7E"


class CodePoints:
    """A set of code points above ASCII. One of four bytes in UTF-8 takes its 63 neighbours along."""

    def __init__(self, spans: str) -> None:
        # For each first byte, there is a table by the second and third bytes.
        self._tables: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((256, 256), np.bool_))
        for span in spans.split():
            ends = [int(end, 16) for end in span.split("-")]
            for code_point in range(ends[0], ends[-1] + 1):
                first, *others = chr(code_point).encode()[:3]
                self._tables[first][tuple(others)] = True

    def find(self, data: bytes) -> Int64s:
        """Return the offsets at which they stand in UTF-8 `data`, in any order."""
        view, found = np.frombuffer(data, np.uint8), [np.empty(0, np.int64)]
        for first, table in self._tables.items():
            if first in data:  # Most text has none of these bytes, and this search is ten times as fast as the next.
                at = np.flatnonzero(view == first)
                found.append(at[table[view[at + 1], view.take(at + 2, mode="clip")]])
        return np.concatenate(found)
