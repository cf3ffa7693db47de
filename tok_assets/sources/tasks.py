"""Divide a source into tasks: small files in groups, and large files in slices, so that every core has work."""

import io
import itertools
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator

import xxhash

from tok_assets.sources import archives, names
from tok_assets.sources.formats import text
from tok_assets.sources.listing import File, encoded_paths
from tok_assets.sources.opening import open_file
from tok_assets.sources.problems import BadInput, Reading
from tok_assets.sources.reading import Kind, Slice, identify
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.streams import after_last_line, is_utf8

GROUP_BYTES = 4 << 20  # The mean. A file of this size stands alone.
SLICE_BYTES = 16 << 20
FILE_COST_BYTES = 4 << 10  # Opening a file costs about as much as reading this.
BORDER_WINDOW_BYTES = 1 << 18
MAX_SLICES = 4096


def groups(files: list[File]) -> Iterator[list[File]]:
    """Borders are chosen by the hash of the path, so a new or removed file changes its own group alone."""
    group: list[File] = []
    n_bytes = 0
    for file, path_hash in zip(files, map(xxhash.xxh3_64_intdigest, encoded_paths(files)), strict=True):
        if group and file.size >= GROUP_BYTES:
            yield group
            group, n_bytes = [], 0
        group.append(file)
        cost = file.size + FILE_COST_BYTES
        n_bytes += cost
        if path_hash % GROUP_BYTES < cost or n_bytes > 4 * GROUP_BYTES:
            yield group
            group, n_bytes = [], 0
    if group:
        yield group


def slices(root: str, file: File, settings: ReadSettings) -> list[Slice]:
    """Shares of a file that can be read apart; none if it must be read from its start."""
    step = max(SLICE_BYTES, file.size // MAX_SLICES)
    if file.size < step * 3 // 2 or names.unwrap(file.path)[1]:
        return []
    try:
        with open_file(root, file) as stream:
            kind, _ = identify(file.path, stream, Reading(settings, report=print))
            borders = _borders(kind, stream, file, settings, step)
    except (BadInput, *archives.ERRORS):
        return []  # Reading it whole will say what is wrong.
    pairs = list(itertools.pairwise(borders))
    return [Slice(kind, start, stop, stop == borders[-1]) for start, stop in pairs] if len(pairs) > 1 else []


def _borders(kind: Kind, stream: io.BufferedReader, file: File, settings: ReadSettings, step: int) -> list[int]:
    if kind == "tar":
        return _tar_borders(stream, file.size, step)
    if kind == "zip":
        members = zipfile.ZipFile(stream).infolist()
        starts = _every(step, ((at, member.filename, member.file_size) for at, member in enumerate(members)))
        return [*starts, len(members)]
    if settings.join_rows and kind != "text":
        return []
    if kind == "parquet":
        from tok_assets.sources.formats.columnar import row_group_sizes

        sizes = row_group_sizes(stream)
        return [*_every(step, ((at, "", size) for at, size in enumerate(sizes))), len(sizes)]
    marker = text.marker_for(names.extension(file.path), settings)
    if kind not in ("text", "jsonl") or not is_utf8(settings.encoding) or b"\n" in marker:
        return []
    find_border = after_last_line if kind == "jsonl" else text.border_finder(settings.split, marker)
    return [0, *_text_borders(stream, range(step, file.size - step // 2, step), find_border), file.size]


def _text_borders(stream: io.BufferedReader, offsets: range, find_border: Callable[[bytes], int]) -> Iterator[int]:
    for offset in offsets:
        stream.seek(offset)
        if at := find_border(stream.read(min(BORDER_WINDOW_BYTES, offsets.step))):
            yield offset + at


def _tar_borders(stream: io.BufferedReader, size: int, step: int) -> list[int]:
    with tarfile.TarFile(fileobj=stream) as archive:

        def members() -> Iterator[tuple[int, str, int]]:
            for count, header in enumerate(iter(archive.next, None)):
                archive.members.clear()  # type: ignore[attr-defined]
                if count > 256 and header.offset < count * 8 * FILE_COST_BYTES:
                    return  # With members this small, walking the headers costs as much as reading them.
                yield header.offset, header.name if header.isfile() else ".", header.size

        return [*_every(step, members()), size]


def _every(step: int, members: Iterable[tuple[int, str, int]]) -> Iterator[int]:
    """The places of the members that start a slice, from each member's place, name and size."""
    yield 0
    n_bytes = 0
    for place, name, size in members:
        # A slice starts with a member that shows whether the side files after it are documents.
        is_telling = not (names.is_side_file(name) or name.endswith("/") or names.clutter_reason(name.split("/")[-1]))
        if n_bytes >= step and is_telling:
            yield place
            n_bytes = 0
        n_bytes += size + FILE_COST_BYTES
