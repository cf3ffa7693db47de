"""The benchmark corpora in every shape that is timed. Each folder is made once, and appears whole."""

import csv
import gzip
import io
import itertools
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import make_corpora
import msgspec
import numpy as np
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

    def _scored(self) -> Files:
        """The three corpora, with a score from 0 to 99 in each record."""
        for name in HEADLINE:
            for shard, data in self._contents(name):
                lines = enumerate(data.splitlines(keepends=True))
                yield f"{name}/{shard}", b"".join(b'{"score": %d, %b' % (at % 100, line[1:]) for at, line in lines)

    def _minhash_sample(self) -> Files:
        """A 170th of the three corpora, which is 16 MB, in a file for each core."""
        texts = [text for name in HEADLINE for text in itertools.islice(texts_of(self.get(name)), 0, None, 170)]
        n_cores = os.cpu_count() or 1
        return ((f"{number}.jsonl", as_jsonl(texts[number::n_cores])) for number in range(n_cores))

    def _questions(self) -> Files:
        """Held-out documents with over a million 8-grams. One in twenty is a piece of a training document."""
        long = (words for words in map(str.split, self._prose()) if len(words) > 150)
        planted = [" ".join(words[20:130]) for words in itertools.islice(long, 0, 5000, 10)]
        pages = next(iter(self._pages(1)))[1].decode().splitlines()[100_000:]
        yield "all.jsonl", as_jsonl([*planted, *(" ".join(page.split()[::-1]) for page in pages[:25_000])])

    def _pages(self, n_files: int = N_SHARDS) -> Files:
        """125,000 different lines a file, each of 48 words drawn from real text."""
        words = re.findall(r"[A-Za-z]+", " ".join(itertools.islice(texts_of(self.get("prose")), 100)))
        spaced = np.array([f"{word} ".encode() for word in words], "S12")
        for number in range(n_files):
            drawn = spaced[np.random.default_rng(number).integers(len(words), size=(125_000, 49))]
            drawn[:, -1] = b"\n"
            yield f"{number:02}.txt", drawn.tobytes().replace(b"\0", b"")

    def _ten_million_pages(self) -> Files:
        return self._pages(10 * N_SHARDS)

    def _one_page(self, ending: bytes = b"") -> Files:
        page = next(iter(self._pages(1)))[1].partition(b"\n")[0]
        for number in range(N_SHARDS):
            numbers = range(125_000 * number, 125_000 * (number + 1))
            yield f"{number}.txt", b"".join(page + ending.replace(b"#", b"%d" % at) + b"\n" for at in numbers)

    def _nearly_one_page(self) -> Files:
        return self._one_page(b"#")

    def _tenfold(self) -> Files:
        return self._onefold(10)
