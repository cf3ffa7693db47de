"""Two small charts, as SVG inside a URL. A plotting library would add a second to each run."""

import base64
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tok_assets.corpus.segments import Segment
from tok_assets.hdf5.layout import Int64s
from tok_assets.runtime.progress import human_bytes

_WIDTH, _HEIGHT = 520, 226
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 488, 36, 200
_INK, _ACCENT = "#4f43dd", "#d9480f"


class Picture(NamedTuple):
    title: str
    url: str


def document_lengths(segments: Iterable[Segment]) -> Picture:
    classes: Counter[int] = Counter()
    for segment in segments:
        classes.update(segment.size_classes)
    low, most = min(classes), max(classes.values())
    n_bars = max(classes) - low + 1
    step = (_RIGHT - _LEFT) / n_bars
    shapes = [_text(_LEFT - 6, _TOP + 4, f"{most:,}", "end"), _text(_LEFT - 6, _BOTTOM, "0", "end")]
    for bits, count in classes.items():
        x, height = _LEFT + (bits - low) * step, max((_BOTTOM - _TOP) * count / most, 1)
        shapes.append(f'<path d="M{x + 1:.0f} {_BOTTOM}h{step - 2:.0f}v-{height:.0f}H{x + 1:.0f}" fill="{_INK}"/>')
    for at in range(0, n_bars + 1, math.ceil(n_bars / 6)):
        shapes.append(_text(_LEFT + at * step, _BOTTOM + 16, human_bytes(2 ** (low + at - 1))))
    return _image("Documents by length", shapes)


def rank_frequency(falling_counts: Int64s, cutoffs: list[int]) -> Picture:
    n_ids, most = max(len(falling_counts), 2), max(int(falling_counts[0]), 2)

    def x_of(rank: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(rank, n_ids)

    def y_of(count: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * math.log(count, most)

    ranks = sorted({*map(int, np.geomspace(1, np.count_nonzero(falling_counts), 80))})
    points = " ".join(f"{x_of(rank):.0f},{y_of(falling_counts[rank - 1]):.0f}" for rank in ranks)
    shapes = [f'<polyline points="{points}" fill="none" stroke="{_INK}" stroke-width="2"/>']
    shapes += [_text(x_of(10**power), _BOTTOM + 16, f"{10**power:,}") for power in range(len(str(n_ids)))]
    shapes += [_text(_LEFT - 6, y_of(10**power) + 4, f"1e{power}", "end") for power in range(len(str(most)))]
    for at, cutoff in enumerate(cutoffs):
        shapes.append(f'<path d="M{x_of(cutoff):.0f} {_TOP}V{_BOTTOM}" stroke="{_ACCENT}" stroke-dasharray="4"/>')
        shapes.append(_text(x_of(cutoff) - 4, _TOP + 10 + 12 * at, f"{cutoff:,}", "end", _ACCENT))
    return _image("Count by rank" + ", with the cutoffs" * bool(cutoffs), shapes)


def _text(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def _image(title: str, shapes: list[str]) -> Picture:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" '
        f'font-size="12"><rect width="100%" height="100%" fill="white"/>{_text(_WIDTH / 2, 20, title)}'
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#999"/>{"".join(shapes)}</svg>'
    )
    return Picture(title, f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}")
