"""The members of tar and zip files, as streams in the archive's order. Nothing is unpacked to disk."""

import errno
import io
import lzma
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, Self

from isal import isal_zlib

from tok_assets.sources.state import Reading
from tok_assets.sources.streams import HEAD_BYTES, MAX_DOCUMENT_BYTES, SMALL_BYTES, Content, Forward, too_large

_CODEC_ERRORS: tuple[Any, ...] = (isal_zlib.error, lzma.LZMAError, EOFError)
# zipfile raises RuntimeError for a password, and NotImplementedError, its subclass, for an unknown codec.
ERRORS = (tarfile.TarError, zipfile.BadZipFile, *_CODEC_ERRORS, RuntimeError, UnicodeDecodeError)


class Member(NamedTuple):
    path: str
    size: int
    stream: IO[bytes] | None  # A link or a device has no stream.

    def content(self) -> Content:
        assert self.stream is not None
        small = self.size < SMALL_BYTES
        return self.stream.read() if small else io.BufferedReader(Forward(self.stream.read), HEAD_BYTES)


def is_damage(error: Exception) -> bool:
    """Whether the archive is at fault, and not the disk or the network. zipfile passes on errors of bz2 and `seek`."""
    is_passed_on = str(error).startswith(("Invalid data stream", "negative seek"))
    return isinstance(error, ERRORS) or is_passed_on or getattr(error, "errno", None) == errno.EINVAL


def is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def tar_members(stream: IO[bytes], *, is_whole: bool) -> Iterator[Member]:
    """A tar's members. `is_whole` is false for a slice that ends before the archive does."""
    has_ended = False

    class Header(tarfile.TarInfo):
        """Raise an error for a cut or damaged header, which tarfile would take for the archive's end."""

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            nonlocal has_ended
            try:
                header = super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                if kind != "EOFHeaderError" and not (kind == "EmptyHeaderError" and (has_ended or not is_whole)):
                    raise tarfile.ReadError("it ends early" if kind == "EmptyHeaderError" else str(error)) from None
                has_ended = True
                raise
            has_ended = False
            return header

    source: Any = _Onward(stream)
    # With ignore_zeros, tars that were joined with `cat` are read to the end, and so is the codec's checksum.
    with tarfile.TarFile(fileobj=source, tarinfo=Header, ignore_zeros=True) as archive:
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header in memory.
            if header.isfile():
                yield _member(header.name, header.size, archive.extractfile(header))
            elif not header.isdir():
                yield _member(header.name, 0, None)


def zip_members(stream: IO[bytes], start: int = 0, stop: int | None = None) -> Iterator[Member]:
    with zipfile.ZipFile(stream) as archive:
        if not archive.infolist() and stream.seek(0) == 0 and stream.read(4) == b"PK\3\4":
            raise zipfile.BadZipFile("it has members, but its index lists none")
        for info in archive.infolist()[start:stop]:
            if stat.S_ISLNK(info.external_attr >> 16):
                yield _member(info.filename, 0, None)
            elif not info.is_dir():
                with archive.open(info) as member:
                    if info.compress_type == zipfile.ZIP_DEFLATED:  # isal is twice as fast as zlib.
                        member._decompressor = isal_zlib.decompressobj(-15)  # type: ignore[attr-defined]
                    yield _member(info.filename, info.file_size, member)


def seekable(stream: io.BufferedReader, reading: Reading) -> IO[bytes]:
    """Zip, Parquet and Arrow files have their index at the end, so inside a stream they are held in memory."""
    return stream if stream.seekable() else io.BytesIO(read_whole(stream, reading))


def read_whole(stream: IO[bytes], reading: Reading) -> bytes:
    whole = io.BytesIO()
    while block := stream.read(1 << 20):
        if whole.tell() + whole.write(block) > MAX_DOCUMENT_BYTES:
            raise too_large(reading)
    return whole.getvalue()


def _member(path: str, size: int, stream: IO[bytes] | None) -> Member:
    return Member("/".join(name for name in path.split("/") if name not in ("", ".", "..")), size, stream)


class _Onward:
    """This wrapper lets tarfile seek forward in a stream, which is twice as fast as its own stream mode."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0

    def tell(self) -> int:
        return self._position

    def read(self, n_bytes: int) -> bytes:
        data = self._stream.read(n_bytes)
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("its headers overlap")
        while self._position < position and self.read(min(position - self._position, 1 << 20)):
            pass
