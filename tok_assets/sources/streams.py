"""Decompress and decode a file, and cut it into chunks of UTF-8 that end where a document does."""

import bz2
import codecs
import functools
import glob
import io
import json
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import msgspec
import numpy as np

from tok_assets.sources import names
from tok_assets.sources.documents import Batch
from tok_assets.sources.problems import BadInput, Problem
from tok_assets.sources.state import Reading

HEAD_BYTES = 1 << 13  # This much can be peeked at before a format is chosen.
BLOCK_BYTES = 1 << 20  # A block of this size stays in the processor's cache from reading to hashing.
MAX_DOCUMENT_BYTES = 2 << 30
LONG_BLOCKS = 8  # A document in a text file is handed on in pieces once it has more blocks than this.
SMALL_BYTES = 1 << 18  # A smaller file or archive member is read in one call.
BORDER_WINDOW_BYTES = 1 << 18  # A slice's end is looked for in this many bytes.
_CHECK_BYTES = 1 << 16  # UTF-8 is checked by decoding this much at a time, so that the `str` stays in the cache.

_CODEC_STARTS = {"gz": b"\x1f\x8b", "bz2": b"BZh", "xz": b"\xfd7zXZ", "zst": b"\x28\xb5\x2f\xfd"}

Content = bytes | io.BufferedReader  # A small file comes as bytes, and a large one as a stream.
FindPlace = Callable[[bytes], int]  # It returns a place in a block, or 0 if it sees none.

# This handler turns undecodable bytes into invalid UTF-8, so that the readers find them and can name their line.
codecs.register_error("tok-assets", lambda error: ("\udcff", error.end))


class Chunk(msgspec.Struct, gc=False):
    data: bytes
    line: int
    goes_on: bool  # Its last document continues in the next chunk.
    next_line: int = 0  # A reader that has counted the lines sets this, so that they are not counted again.


class Forward(io.RawIOBase):
    """A stream whose bytes come from a `read(n_bytes)` function."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer) and (data := self._read(len(buffer) - filled)):
            buffer[filled : filled + len(data)] = data
            filled += len(data)
        return filled


class _Limited(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, n_bytes: int) -> None:
        self._stream, self._left = stream, n_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        n_bytes = self._stream.readinto(memoryview(buffer)[: self._left])
        self._left -= n_bytes
        return n_bytes


def stream_of(content: Content) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(content), HEAD_BYTES) if isinstance(content, bytes) else content


def slice_of(stream: io.BufferedReader, start: int, stop: int) -> io.BufferedReader:
    stream.seek(start)
    return io.BufferedReader(_Limited(stream, stop - start), HEAD_BYTES)


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, start in _CODEC_STARTS.items() if head.startswith(start)), None)


def decompressed(stream: io.BufferedReader, codec: str, file: str) -> io.BufferedReader:
    """All frames of a compressed stream.

    The libraries' own file classes each end silently on some damage: a cut .zst, a bad second .bz2 or .xz stream.
    """
    if (head := stream.peek()[:64]) and not codec_of(head) and b"\0" not in head and len(head) > 6:
        cause = f"its name says {codec}, but it is not compressed"
        raise BadInput(Problem(file, 0, cause, "If a browser has unpacked it, remove that ending from its name."))
    new_frame = _decompressor(codec)
    frame = new_frame()

    def damaged(why: object) -> BadInput:
        return BadInput(Problem(file, 0, f"the {codec} data is truncated or damaged ({why})", "Fetch the file again."))

    def read(n_bytes: int) -> bytes:
        nonlocal frame
        while True:
            data = b""
            if frame.eof:
                data = frame.unused_data.lstrip(b"\0")  # Frames may be padded.
                while not data:
                    if not (data := stream.read(BLOCK_BYTES >> 3)):
                        return b""
                    data = data.lstrip(b"\0")
                frame = new_frame()
            elif frame.needs_input and not (data := stream.read(BLOCK_BYTES >> 3)):
                raise damaged("it ends early")
            try:
                if text := frame.decompress(data, n_bytes):
                    return text
            except MemoryError:
                raise
            except Exception as error:  # Each codec has an exception of its own.
                raise damaged(error) from None

    return io.BufferedReader(Forward(read), HEAD_BYTES)


def _decompressor(codec: str) -> Callable[[], Any]:
    if codec == "gz":
        from isal import igzip_lib  # It is four times as fast as zlib.

        return functools.partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)
    if codec == "zst":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return functools.partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 31})
    return bz2.BZ2Decompressor if codec == "bz2" else lzma.LZMADecompressor


@functools.cache
def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def as_utf8(stream: io.BufferedReader, reading: Reading) -> io.BufferedReader:
    """A file's stream in UTF-8, without a byte-order mark. Such a mark wins over the `encoding` in the settings."""
    import webencodings

    declared = names.encoding_of(reading.file, reading.settings)
    marked = webencodings.decode(stream.peek()[:3], "windows-1252")[1].name  # This fallback means that it has no mark.
    is_utf32 = codecs.lookup(declared).name.startswith("utf-32")  # Its mark starts with that of UTF-16.
    reading.encoding = declared if marked == "windows-1252" or (is_utf32 and marked != "utf-8") else marked
    if not is_utf8(reading.encoding):
        text = io.TextIOWrapper(stream, reading.encoding, "tok-assets", newline="")
        converted = io.BytesIO()

        def read(n_bytes: int) -> bytes:
            nonlocal converted
            if not (data := converted.read(n_bytes)):
                try:
                    converted = io.BytesIO(text.read(BLOCK_BYTES).encode(errors="surrogatepass"))
                except UnicodeError as error:
                    raise reading.refusal(*not_in_encoding(reading, str(error))) from None
            return data or converted.read(n_bytes)

        stream = io.BufferedReader(Forward(read), HEAD_BYTES)
    if stream.peek().startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return stream


def not_in_encoding(reading: Reading, detail: str = "") -> tuple[str, str]:
    cause = f"bytes that are not {reading.encoding}{f' ({detail})' if detail else ''}"
    return cause, f"Repair them, or {encoding_advice(reading, 'cp1252')}."


def encoding_advice(reading: Reading, example: str) -> str:
    """Advice that names this file alone, because one encoding for all would garble the UTF-8 files beside it."""
    only_this = json.dumps(f"/{glob.escape(reading.file)}", ensure_ascii=False)
    return f"name this file's `encoding` in its corpus's table, as in encoding = {{ {only_this} = \"{example}\" }}"


def chunks(
    stream: IO[bytes], find_border: FindPlace, reading: Reading, find_pause: FindPlace | None = None
) -> Iterator[Chunk]:
    """The stream with `\\n` line ends, in chunks that end where `find_border` sees a document end.

    A document that grows long is divided at the places that `find_pause` gives.
    """
    held: list[bytes | memoryview] = []
    n_held, line, goes_on = 0, 1, False
    for block in _blocks(stream):
        is_last = len(block) < BLOCK_BYTES >> 1
        end = 0 if is_last else find_border(block)
        if reading.is_preview and not end and n_held > BLOCK_BYTES and find_border is not after_last_line:
            end = block.rfind(b" ") + 1
        is_long = not (end or is_last or reading.is_preview) and (goes_on or n_held > LONG_BLOCKS * BLOCK_BYTES)
        if is_long and find_pause:
            end = find_pause(block)
        if n_held + (end or len(block)) > MAX_DOCUMENT_BYTES:
            raise too_large(reading, line)
        if end:
            data = b"".join([*held, memoryview(block)[:end]])
            held, n_held, goes_on = [], 0, is_long
            yield (chunk := Chunk(data, line, goes_on))
            line = chunk.next_line or line + count_lines(data)
        held.append(block[end:])
        n_held += len(block) - end
    data = b"".join(held)
    del held
    yield Chunk(data, line, goes_on=False)
    if reading.share:
        reading.n_lines = line - 1 + count_lines(data)


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(BLOCK_BYTES):
        if b"\r" in block:
            if block.endswith(b"\r") and stream.peek()[:1] == b"\n":  # type: ignore[attr-defined]
                stream.read(1)
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield block


def too_large(reading: Reading, line: int = 0) -> BadInput:
    fix = "Divide it: with `split` or `marker` for text, or as JSON Lines for a JSON array."
    return reading.refusal("more than 2 GiB would have to be held at once", fix, line)


def after_last_line(block: bytes) -> int:
    return block.rfind(b"\n") + 1


def byte_borders(stream: io.BufferedReader, size: int, step: int, find_border: FindPlace) -> list[int]:
    """Both ends of a file, and about every `step` bytes a place at which `find_border` sees a document end."""
    borders = [0]
    for offset in range(step, size - step // 2, step):
        stream.seek(offset)
        if at := find_border(stream.read(min(BORDER_WINDOW_BYTES, step))):
            borders.append(offset + at)
    return [*borders, size]


def count_lines(data: bytes) -> int:
    """The number of line ends. Except in short texts, numpy counts them several times as fast as `bytes.count`."""
    if len(data) < 1 << 11:
        return data.count(b"\n")
    view, n_line_ends = np.frombuffer(data, np.uint8), 0
    for at in range(0, len(view), BLOCK_BYTES):
        n_line_ends += int(np.count_nonzero(view[at : at + BLOCK_BYTES] == 10))
    return n_line_ends


def first_bad_byte(data: bytes) -> int | None:
    """Where `data` stops being UTF-8. It goes block by block, because a `str` can take four times the bytes."""
    at = len(data) if data.isascii() else 0
    while at < len(data):
        try:
            at += codecs.utf_8_decode(memoryview(data)[at : at + _CHECK_BYTES], None, at + _CHECK_BYTES >= len(data))[1]
        except UnicodeDecodeError as error:
            return at + error.start
    return None


def only_utf8(texts: Iterable[bytes], lines: Iterable[int], reading: Reading, *, by_line: bool) -> Batch:
    """Reject the texts that are not UTF-8. `by_line` says that a text's lines are lines of the file."""
    good_texts, good_lines = [], []
    for text, line in zip(texts, lines, strict=True):
        if (at := first_bad_byte(text)) is None:
            good_texts.append(text)
            good_lines.append(line)
        else:
            reading.reject_record(line + by_line * text.count(b"\n", 0, at), *not_in_encoding(reading))
    return reading.batch(good_texts, good_lines)
