"""What a rule works out from a part's text is kept in a file for that part, so a refresh looks only at new text."""

import functools
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from tok_assets.corpus.model import Corpus, Part
from tok_assets.curate.rule import Context, Drops
from tok_assets.runtime.files import random_name

CHECKSUM_BYTES = 8

Work = Callable[[Path, Part], bytes]  # It takes the corpus's folder, and runs on a worker.
Name = Callable[[Part], str]


def _by_text(part: Part) -> str:
    return part.digest.hex()


def drops_by_part(
    corpus: Corpus, context: Context, label: str, key: str, work: Work, name_of: Name = _by_text
) -> Drops:
    """For a rule whose `work` returns the numbers, as int64, of the documents that a part loses."""
    paths = cached_by_part([corpus], context, label, key, work, name_of)
    found = (np.frombuffer(content_of(path), np.int64) for path in paths)
    return Drops(np.concatenate([start + numbers for start, numbers in zip(corpus.starts, found, strict=False)]))


def cached_by_part(
    corpora: list[Corpus], context: Context, label: str, key: str, work: Work, name_of: Name = _by_text
) -> list[Path]:
    """A sound file for each part: a checksum, and then what `work` returned. `key` covers all else that it rests on."""
    items = []
    for corpus in corpora:
        folder = cache_folder(context.caches, corpus.name) / label.lower() / key
        paths = [folder / name_of(part) for part in corpus.manifest.parts]
        folder.mkdir(parents=True, exist_ok=True)
        for other in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(other)
        present = set(folder.iterdir())
        for unused in present.difference(paths):
            unused.unlink()
        for part, path in zip(corpus.manifest.parts, paths, strict=True):
            items.append((corpus.folder, part, path, part.n_bytes if path not in present else part.n_bytes // 64))
    context.pool.expect(n_bytes := sum(item[-1] for item in items))
    advance, tasks = context.progress.expect(label, n_bytes), list(context.pool.in_tasks(items, lambda item: item[-1]))
    for n_done in context.pool.map(functools.partial(_fill, work), tasks):
        advance(n_done)
    return [path for _, _, path, _ in items]


def cache_folder(caches: Path, name: str) -> Path:
    return caches / f"{name}.cache"


def content_of(path: Path) -> bytes:
    return path.read_bytes()[CHECKSUM_BYTES:]


def _fill(work: Work, task: list[tuple[Path, Part, Path, int]]) -> int:
    for folder, part, path, _ in task:
        with suppress(FileNotFoundError):
            stored = memoryview(path.read_bytes())
            if stored[:CHECKSUM_BYTES] == xxhash.xxh3_64_digest(stored[CHECKSUM_BYTES:]):
                continue
        content, temporary = work(folder, part), path.with_name(random_name())
        temporary.write_bytes(xxhash.xxh3_64_digest(content) + content)
        temporary.replace(path)
    return sum(item[-1] for item in task)
