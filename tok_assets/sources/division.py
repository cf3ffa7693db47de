"""Divide a source into segments: small files in groups, and large files in slices, so that every core has work.

Where a segment starts can move the border of a part, and so change a corpus's fingerprint. Keep these sizes.
"""

import io
import itertools
import tarfile
import zipfile
from collections.abc import Iterable, Iterator

import xxhash

from tok_assets.sources import archives, names
from tok_assets.sources.formats import FORMATS, function_named
from tok_assets.sources.listing import File, encoded_paths
from tok_assets.sources.opening import open_file
from tok_assets.sources.problems import BadInput
from tok_assets.sources.reading import identify
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.state import Reading, Slice
from tok_assets.sources.streams import is_utf8

GROUP_BYTES = 4 << 20  # This is the mean size of a group. A file of this size stands alone.
SLICE_BYTES = 16 << 20
FILE_COST_BYTES = 4 << 10  # Opening a file costs about as much as reading this many bytes.
MAX_SLICES = 4096


def groups(files: list[File]) -> Iterator[list[File]]:
    """Consecutive files in groups. The paths' hashes choose the borders, so a new file changes its own group alone."""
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


def slices(address: str, file: File, settings: ReadSettings) -> list[Slice]:
    """The shares of a file that can be read apart. The list is empty if the file must be read from its start."""
    step = max(SLICE_BYTES, file.size // MAX_SLICES)
    if file.size < step * 3 // 2 or names.unwrap(file.path)[1]:
        return []
    try:
        with open_file(address, file) as stream:
            reading = Reading(settings, report=lambda _: None, file=file.path)
            kind, _ = identify(file.path, stream, reading)
            borders = _borders(kind, stream, file.size, step, reading)
    except (BadInput, *archives.ERRORS):
        return []  # Reading it whole will say what is wrong.
    pairs = list(itertools.pairwise(borders))
    return [Slice(kind, start, stop, stop == borders[-1]) for start, stop in pairs] if len(pairs) > 1 else []


def _borders(kind: str, stream: io.BufferedReader, size: int, step: int, reading: Reading) -> list[int]:
    if kind == "tar":
        return _tar_borders(stream, size, step)
    if kind == "zip":
        members = zipfile.ZipFile(stream).infolist()
        starts = slice_starts(step, ((at, member.filename, member.file_size) for at, member in enumerate(members)))
        return [*starts, len(members)]
    row, is_joined = FORMATS[kind], reading.settings.join_rows and kind != "text"
    if not row.slicer or is_joined or not (row.is_binary or is_utf8(reading.encoding)):
        return []
    return function_named(row.slicer)(stream, size, step, reading)


def _tar_borders(stream: io.BufferedReader, size: int, step: int) -> list[int]:
    with tarfile.TarFile(fileobj=stream) as archive:

        def members() -> Iterator[tuple[int, str, int]]:
            for count, header in enumerate(iter(archive.next, None)):
                archive.members.clear()  # type: ignore[attr-defined]
                if count > 256 and header.offset < count * 8 * FILE_COST_BYTES:
                    return  # With members this small, walking the headers costs as much as reading them.
                yield header.offset, header.name if header.isfile() else ".", header.size

        return [*slice_starts(step, members()), size]


def slice_starts(step: int, members: Iterable[tuple[int, str, int]]) -> Iterator[int]:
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
