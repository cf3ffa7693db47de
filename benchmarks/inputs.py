"""The benchmark corpora in every shape that is timed. Each folder is made once, and appears whole."""

import csv
import gzip
import io
import itertools
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import make_corpora
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from backports import zstd

HEADLINE = ("prose", "multilingual", "code")
N_SHARDS = 8
OTHER_TEXT = [
    ("gcc-12-source binutils-source gdb-source glibc-source newlib-source", "src/**/*.tar.xz", make_corpora.tarball)
]

Files = Iterable[tuple[str, bytes]]


def texts_of(corpus: Path) -> Iterator[str]:
    for shard in sorted(corpus.glob("*.jsonl")):
        with shard.open("rb") as lines:
            yield from (msgspec.json.decode(line)["text"] for line in lines)


def as_jsonl(texts: Iterable[str]) -> bytes:
    return msgspec.json.Encoder().encode_lines({"text": text} for text in texts)


def as_csv(texts: list[str]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([("id", "text"), *enumerate(texts)])
    return buffer.getvalue().encode()


def as_parquet(texts: list[str]) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(pa.table({"text": texts}), buffer, row_group_size=1000)
    return buffer.getvalue()


def as_zip(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return buffer.getvalue()


def as_files(texts: Iterable[str]) -> Files:
    return ((f"{number // 1000:03}/{number:06}.txt", text.encode()) for number, text in enumerate(texts))


WRITERS: dict[str, Callable[[list[str]], bytes]] = {
    "jsonl": as_jsonl,
    "jsonl.gz": lambda texts: gzip.compress(as_jsonl(texts), 1),
    "json": lambda texts: json.dumps([{"text": text} for text in texts], ensure_ascii=False, indent=1).encode(),
    "csv": as_csv,
    "parquet": as_parquet,
    "zip": lambda texts: as_zip(as_files(texts)),
}


class Inputs:
    def __init__(self, root: Path) -> None:
        self.root = root

    def get(self, name: str) -> Path:
        """The folder of this name, made if it is not there yet."""
        folder = self.root / name
        if not folder.exists():
            if name in (*HEADLINE, "small-files"):
                make_corpora.main([str(self.root), name])
            else:
                make_corpora.write(folder, self._files(name))
        return folder

    def _files(self, name: str) -> Files:
        if name.startswith("as-"):
            texts, ending = self._prose(), name.removeprefix("as-").replace("-", ".")
            return ((f"{n}.{ending}", WRITERS[ending](texts[n::N_SHARDS])) for n in range(N_SHARDS))
        return getattr(self, f"_{name.replace('-', '_')}")()

    def _prose(self) -> list[str]:
        return list(texts_of(self.get("prose")))

    def _contents(self, name: str) -> Files:
        return ((path.name, path.read_bytes()) for path in sorted(self.get(name).iterdir()))

    def _other(self) -> Files:
        """500 MB of source code that nothing was tuned on."""
        return itertools.islice(make_corpora.shards(make_corpora.documents(OTHER_TEXT)), 8)

    def _one_gzip(self) -> Files:
        yield "all.jsonl.gz", b"".join(data for _, data in self._contents("as-jsonl-gz"))

    def _tiny_files(self) -> Files:
        pieces = (text[at : at + 800] for text in self._prose() for at in range(0, len(text), 800))
        return as_files(itertools.islice(pieces, 300_000))

    def _lines(self) -> Files:
        lines = (line for text in texts_of(self.get("code")) for line in text.split("\n") if len(line.strip()) > 20)
        for number in range(N_SHARDS):
            yield f"{number}.txt", "\n".join(itertools.islice(lines, 10_000_000 // N_SHARDS)).encode()

    def _gigabyte_in_pieces(self) -> Files:
        text = "\n".join(self._prose()).replace("\r", "").encode()
        for number in range(1_000):
            piece = text[number * 1_000_000 % (len(text) - 1_000_000) :][:1_000_000]
            yield f"{number:03}.md", piece.decode(errors="ignore").encode()

    def _gigabyte(self) -> Files:
        yield "whole.md", b"".join(data for _, data in self._contents("gigabyte-in-pieces"))

    def _many_corpora(self) -> Files:
        texts = self._prose()
        return ((f"c{number:03}.jsonl", as_jsonl(texts[number::200])) for number in range(200))

    def _onefold(self, n_copies: int = 1) -> Files:
        """The three corpora, each document made distinct by its copy's number; compressed, so ten copies fit."""
        for copy, name in itertools.product(range(n_copies), HEADLINE):
            for shard, data in self._contents(name):
                numbered = data.replace(b'{"text": "', b'{"text": "%d ' % copy)
                assert len(numbered) > len(data)
                yield f"{name}/{copy}-{shard}.zst", zstd.compress(numbered, 1)

    def _tenfold(self) -> Files:
        return self._onefold(10)
