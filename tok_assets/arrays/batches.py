"""A worker's share of a tokens file: encode a batch of sections, and write their ids in place.

A batch's place is known only once all before it are encoded. Mostly they are by the time it is, and its
worker writes it there, with any parts that an earlier file has. Otherwise a second task does.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tok_assets.arrays.relay import Relay
from tok_assets.arrays.sections import Section, encode_section, release_text
from tok_assets.arrays.stretches import Arrays, DamagedFile, Stretch, write_in_turn
from tok_assets.hdf5.file import ArrayFile
from tok_assets.runtime.files import random_name
from tok_assets.runtime.pool import batched
from tok_assets.tokenizer.encoder import Encoder
from tok_assets.tokenizer.engine import Engine


class Job(NamedTuple):
    """What a worker needs besides its batch. The tokenizer is in the output already."""

    output: ArrayFile
    corpus_folder: Path
    engine: Engine
    releases_text: bool = False

    @property
    def encoder(self) -> Encoder:
        return self.engine.kept_encoder() or self.engine.new_encoder(self.output["tokenizer"].tobytes())

    @property
    def relay(self) -> Relay:
        return Relay(self.output.path.with_suffix(".relay"))


class Batch(NamedTuple):
    number: int
    sections: list[Section]
    first_doc: int
    first_token: int = -1
    is_placed: bool = False

    @property
    def stretches(self) -> list[Stretch]:
        return [section.stored for section in self.sections if section.stored]

    @property
    def n_tokens(self) -> int:
        return sum(stretch.n_tokens for stretch in self.stretches)


def batches_of(sections: list[Section]) -> Iterator[Batch]:
    first_doc = 0
    for number, some in enumerate(batched(sections, lambda section: section.n_bytes)):
        yield Batch(number, some, first_doc)
        first_doc += sum(section.part.n_docs for section in some if section.start == 0)


def with_places(batches: Iterable[Batch], relay: Relay) -> Iterator[Batch]:
    first_token = 0
    for batch in batches:
        assert not batch.is_placed or batch.first_token == first_token
        relay.announce(batch.number + 1, first_token + batch.n_tokens)
        yield batch._replace(first_token=first_token)
        first_token += batch.n_tokens


def encode_batch(job: Job, batch: Batch) -> Batch:
    """Runs on a worker. The ids go to their place if that is known by then, and otherwise to a work file."""
    work_file = job.output.path.with_name(f"{random_name()}.ids")
    encoded: dict[Stretch, Arrays] = {}
    sections, n_bytes = [], 0
    for section in batch.sections:
        if not section.stored:
            arrays = encode_section(section, job.corpus_folder, job.encoder)
            if job.releases_text:
                release_text(section, job.corpus_folder)
            stretch = arrays.as_stretch(section.key, work_file, n_bytes)
            encoded[stretch], section = arrays, section._replace(stored=stretch)
            n_bytes += sum(array.nbytes for array in arrays.datasets.values())
        sections.append(section)
    batch = batch._replace(sections=sections)
    if (first_token := job.relay.start_of(batch.number)) is not None:
        job.relay.announce(batch.number + 1, first_token + batch.n_tokens)
        return _place(job, batch._replace(first_token=first_token), encoded)
    for stretch, arrays in encoded.items():  # They are read back within moments, so they never reach the disk.
        work_file.touch()
        stretch.write(arrays)
    return batch


def place_batch(job: Job, batch: Batch) -> Batch:
    """Runs on a worker, and finishes what `encode_batch` had to leave."""
    if not batch.is_placed:
        batch = _place(job, batch, {})
        for path in {stretch.path for stretch in batch.stretches if stretch.path.suffix == ".ids"}:
            path.unlink(missing_ok=True)
    return batch


def _place(job: Job, batch: Batch, in_memory: dict[Stretch, Arrays]) -> Batch:
    write_in_turn(job.output, _contents(job, batch, in_memory), batch.first_token, batch.first_doc)
    return batch._replace(is_placed=True)


def _contents(job: Job, batch: Batch, in_memory: dict[Stretch, Arrays]) -> Iterator[tuple[Stretch, Arrays]]:
    """A stored stretch that fails its checksum is encoded again."""
    for section, stretch in zip(batch.sections, batch.stretches, strict=True):
        arrays = in_memory.get(stretch) or stretch.read(job.output.places["tokens"].dtype)
        if arrays is None:
            arrays = encode_section(section._replace(checks_text=True), job.corpus_folder, job.encoder)
            if not stretch.describes(arrays):
                raise DamagedFile(stretch.path)
        yield stretch, arrays
