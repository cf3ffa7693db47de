"""From one source file to its documents: through compression and archives to the reader for its format."""

import io
import re
from collections.abc import Iterable, Iterator

from tok_assets.sources import archives, names, roles
from tok_assets.sources.documents import Batch
from tok_assets.sources.formats import FORMATS, function_named, json_records, text
from tok_assets.sources.formats.fields import join_rows
from tok_assets.sources.listing import File, is_remote
from tok_assets.sources.opening import open_file, prefetch_small, read_small
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.settings import END_OF_TEXT, ReadSettings
from tok_assets.sources.state import Reading, Slice
from tok_assets.sources.streams import (
    MAX_DOCUMENT_BYTES,
    SMALL_BYTES,
    Content,
    as_utf8,
    codec_of,
    decompressed,
    encoding_advice,
    is_utf8,
    slice_of,
    stream_of,
    too_large,
)

MAX_ARCHIVE_DEPTH = 3
_OPENINGS = {re.compile(row.opening): row.advice for row in FORMATS.values() if row.opening}
# A byte-order mark, a Git LFS pointer, JSON, or the opening of another format.
_MAY_NOT_BE_TEXT = re.compile(
    b"|".join([rb"\xef\xbb\xbf|version https:|\s*+(\[\s*+)?\{", *(each.pattern for each in _OPENINGS)])
)


def read_files(address: str, files: list[File], reading: Reading, share: Slice | None = None) -> Iterator[Batch]:
    """The documents of some files, or of one file's slice. Small files that are one document each share a batch."""
    small_bytes = 0 if share or is_remote(address) else SMALL_BYTES
    prefetch_small(address, [file for file in files if file.size < small_bytes])
    counts_bytes = share and (share.kind == "tar" or (share.kind in FORMATS and not FORMATS[share.kind].is_binary))
    stop = share.stop if share and counts_bytes else None
    texts: list[bytes] = []
    paths: list[str] = []
    for file in files:
        try:
            is_small = file.size < small_bytes
            content = read_small(address, file, may_be_copy=reading.may_be_copy) if is_small else None
            if content is not None and _take_whole(file.path, content, reading):
                texts.append(content)
                paths.append(file.path)
                continue
            if texts:
                yield Batch(texts, [1] * len(texts), paths)
                texts, paths = [], []
            if content is not None:
                yield from read_entry(file.path, stream_of(content), file.size, reading, depth=0)
                continue
            with open_file(address, file, may_be_copy=reading.may_be_copy, stop=stop) as stream:
                if share is None:
                    yield from read_entry(file.path, stream, file.size, reading, depth=0)
                else:
                    yield from _read_slice(file.path, stream, share, reading)
        except BadInput as error:
            reading.reject(error.problem)
    if texts:
        yield Batch(texts, [1] * len(texts), paths)


def identify(name: str, stream: io.BufferedReader, reading: Reading) -> tuple[str, io.BufferedReader]:
    """The format or kind of archive that an uncompressed stream holds, and the stream as its reader takes it."""
    head, extension, settings = stream.peek(), names.extension(name), reading.settings
    _refuse_pointer(head, reading)
    if extension == "zip":
        return "zip", stream
    if extension == "tar" or archives.is_tar(head):
        return "tar", stream
    kind = names.format_of(name, settings)
    reading.encoding = "utf-8"
    if FORMATS[kind].is_binary:
        return kind, stream
    if codec := codec_of(head) if b"\0" in head else None:
        raise reading.refusal(f"{codec} data in a file whose name does not say so", f"Add .{codec} to its name.")
    stream = as_utf8(stream, reading)
    head = stream.peek()
    if kind == "text" and not settings.format:
        _refuse_other_format(head, extension, reading)
    if b"\0" in head:
        line = head.count(b"\n", 0, head.index(0)) + 1
        fix = f"Remove or `exclude` it; or if it is text, {encoding_advice(reading, 'utf-16-le')}."
        raise reading.refusal("a binary file, or text in another encoding (it holds a NUL byte)", fix, line)
    if kind == "json" and settings.records:
        return kind, stream
    if kind in ("json", "jsonl"):
        return "jsonl" if json_records.holds_lines(head, settings.fields) else "json", stream
    return kind, stream


def _refuse_other_format(head: bytes, extension: str, reading: Reading) -> None:
    """Read as plain text, a file of many documents would be one, with its markup in it."""
    for opening, advice in _OPENINGS.items():
        if opening.match(head):
            raise reading.refusal(*advice)
    if json_records.looks_like_records(head, reading.settings.fields, is_txt=extension == "txt"):
        fix = 'Set format = "jsonl" to read its records, or format = "text" to take it as it stands.'
        raise reading.refusal("JSON records in a file whose extension does not say so", fix)


def read_entry(path: str, content: Content, size: int, reading: Reading, depth: int) -> Iterator[Batch]:
    """The documents of a file, or of an archive's member, whose `path` then starts with the archive's."""
    reading.file, reading.n_lines = path, 0
    if isinstance(content, bytes) and _take_whole(path, content, reading):
        return (yield reading.batch([content], (1,)))
    stream, (name, codec) = stream_of(content), names.unwrap(path)
    if codec:
        _refuse_pointer(stream.peek(), reading)
        stream, size = decompressed(stream, codec, path), 0
    if reading.settings.include:  # Only now is it certain whether this is an archive.
        is_archive = names.extension(name) in ("tar", "zip") or archives.is_tar(stream.peek())
        if reason := names.filter_reason(path, reading.settings, may_hold_files=is_archive):
            return reading.pass_over(path, reason)
    kind, stream = identify(name, stream, reading)
    if kind == "tar":
        return (yield from _read_archive(path, archives.tar_members(stream, is_whole=True), reading, depth))
    if kind == "zip":
        members = archives.zip_members(archives.seekable(stream, reading))
        return (yield from _read_archive(path, members, reading, depth))
    if size > MAX_DOCUMENT_BYTES and _must_be_held(kind, reading):
        raise too_large(reading)
    reading.tally[f"{kind} files"] += 1
    yield from _read_format(kind, stream, reading)


def _take_whole(path: str, data: bytes, reading: Reading) -> bool:
    """Whether a small file is certainly one document as it stands, so that it needs no stream and no reader."""
    extension = names.extension(path)
    if extension not in reading.whole_markers:
        reading.whole_markers[extension] = _whole_marker(path, reading.settings)
    marker = reading.whole_markers[extension]
    if marker is None or 0 in data or _MAY_NOT_BE_TEXT.match(data) or not text.is_one_document(data, marker):
        return False
    reading.tally["text files"] += 1
    return True


def _whole_marker(path: str, settings: ReadSettings) -> bytes | None:
    """The marker that rules out the short cut for this extension, or None if no such file is taken whole."""
    is_text = names.is_text_extension(names.extension(path)) and settings.format in (None, "text")
    is_text = is_text and isinstance(settings.encoding, str) and is_utf8(settings.encoding)
    is_whole = is_text and settings.split == "file" and not settings.include
    return (END_OF_TEXT if settings.marker is None else settings.marker).encode() if is_whole else None


def _read_format(kind: str, stream: io.BufferedReader, reading: Reading) -> Iterator[Batch]:
    batches = function_named(FORMATS[kind].reader)(stream, reading)
    return join_rows(batches, reading) if reading.settings.join_rows and kind != "text" else batches


def _read_slice(path: str, stream: io.BufferedReader, share: Slice, reading: Reading) -> Iterator[Batch]:
    kind, start, stop, is_last = share
    reading.file = path
    if kind in FORMATS:
        reading.share = share
        reading.tally[f"{kind} files"] += reading.at_start
        if not FORMATS[kind].is_binary:  # Only UTF-8 is sliced, so all that is left to decode is a mark at the start.
            stream = slice_of(stream, start, stop)
            stream = as_utf8(stream, reading) if reading.at_start else stream
        return (yield from _read_format(kind, stream, reading))
    if kind == "zip":
        members = archives.zip_members(stream, start, stop)
    else:
        members = archives.tar_members(slice_of(stream, start, stop), is_whole=is_last)
    yield from _read_archive(path, members, reading, depth=0)
    reading.n_lines = 0  # Lines count from each member's start.


def _read_archive(path: str, members: Iterable[archives.Member], reading: Reading, depth: int) -> Iterator[Batch]:
    if depth == MAX_ARCHIVE_DEPTH:
        raise reading.refusal(f"archives nested more than {MAX_ARCHIVE_DEPTH} deep", "Unpack the outer ones.")
    try:
        for member in _wanted(path, members, reading):
            inner = f"{path}/{member.path}"
            if path not in reading.first_members and depth == 0 and not names.is_side_file(inner):
                reading.first_members[path] = member.path
            roles.count_member(reading.tally, member.path, reading.settings)
            try:
                yield from read_entry(inner, member.content(), member.size, reading, depth + 1)
            except BadInput as error:
                if error.problem.file != inner:  # The archive itself is damaged.
                    raise
                reading.reject(error.problem)
    except Exception as error:
        if not archives.is_damage(error):
            raise
        cause = f"the archive is truncated, damaged or locked ({error})"
        raise BadInput(Problem(path, 0, cause, "Fetch the file again, or unpack it.")) from None


def _wanted(path: str, members: Iterable[archives.Member], reading: Reading) -> Iterator[archives.Member]:
    """The members to read. The first that is no side file says whether this is a dataset or a folder of text."""
    holds_records, n_scripts = None, 0
    undecided: list[archives.Member] = []
    for member in members:
        inner = f"{path}/{member.path}"
        reason = next(filter(None, map(names.clutter_reason, member.path.split("/"))), None)
        reason = reason or names.filter_reason(inner, reading.settings, may_hold_files=names.may_be_archive(inner))
        if reason or member.stream is None:
            reading.pass_over(inner, reason or "a link")
            continue
        is_script = n_scripts < names.MOST_SCRIPTS and names.is_script(inner)
        n_scripts += is_script
        is_side = is_script or names.is_side_file(inner)
        if is_side and not is_script and reading.is_dataset:
            reading.pass_over(inner, "side file")
        elif is_side and holds_records is None:
            undecided.append(member._replace(stream=io.BytesIO(archives.read_whole(member.stream, reading))))
        else:
            holds_records = names.is_records(inner, reading.settings) if holds_records is None else holds_records
            for side in [*undecided, member] if is_side else undecided:
                if holds_records:
                    reading.pass_over(f"{path}/{side.path}", "side file")
                else:
                    yield side
            undecided.clear()
            if not is_side:
                yield member
    yield from undecided


def _must_be_held(kind: str, reading: Reading) -> bool:
    if kind == "text":
        return reading.settings.split == "file" and not text.marker_for(reading.file, reading.settings)
    return kind == "json"


def _refuse_pointer(head: bytes, reading: Reading) -> None:
    if head.startswith(b"version https://git-lfs.github.com/spec/") and b"\noid " in head and len(head) < 1024:
        raise reading.refusal("a Git LFS pointer, not the data", "Run `git lfs pull` in its repository.")
