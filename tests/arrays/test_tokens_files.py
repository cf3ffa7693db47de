"""How tasks fill a tokens file: by whole pages, column by column, and counting on the way."""

import json
import os
from collections import defaultdict

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BYTES, SEPARATOR, byte_tokenizer, flip, jsonl, prose

import tok_assets
from tok_assets.arrays import counts
from tok_assets.arrays.encoding import Encoding
from tok_assets.arrays.parts import StoredPart, measure, write_parts
from tok_assets.hdf5.file import Reserved, write_file
from tok_assets.hdf5.layout import COLUMNS, Column
from tok_assets.runtime import pages, pool
from tok_assets.runtime.files import descriptor
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.settings import ComputeSettings

ONE_WORKER = f"{BYTES}[compute]\nworkers = 1\n"


def test_no_two_machines_write_within_one_page(project, shrink, monkeypatch):
    """Each task stands for a machine, and so does the driver."""
    shrink(1 << 15)
    texts = [f"text {number}" for number in range(60_000)]
    project.configure(ONE_WORKER).write({"a.jsonl": jsonl(*texts)})
    writers, machine, pwrite, in_order = defaultdict(set), ["driver"], os.pwrite, Pool.map

    def noted(fd, data, offset):
        n_bytes = pwrite(fd, data, offset)
        for page in range(offset >> 16, (offset + n_bytes - 1 >> 16) + 1):
            writers[os.readlink(f"/proc/self/fd/{fd}"), page].add(machine[-1])
        return n_bytes

    def apart(self, function, items, *more, **options):
        def on_a_machine(item):
            machine.append(object())
            try:
                return function(item)
            finally:
                machine.pop()

        return in_order(self, on_a_machine, items, *more, **options)

    project.build()
    for asset in ("tokens", "adaptive"):
        (project.out / f"{asset}/a.h5").unlink()
    monkeypatch.setattr(os, "pwrite", noted)
    monkeypatch.setattr(Pool, "map", apart)
    project.build()
    assert project.documents("a") == texts
    assert [page for page, machines in writers.items() if len(machines) > 1] == []
    assert len({each for (path, _), machines in writers.items() for each in machines if path.endswith(".h5")}) > 6


@given(st.integers(0, 40), st.lists(st.lists(st.binary(max_size=40), max_size=3), max_size=4))
def test_ranges_and_their_edges_make_up_the_file(tmp_path_factory, start, ranges):
    path, expected, edges = tmp_path_factory.getbasetemp() / "ranges", bytes(start), []
    path.write_bytes(expected)
    with pytest.MonkeyPatch.context() as patch, descriptor(path, os.O_WRONLY) as fd:
        patch.setattr(pages, "PAGE_BYTES", 16)
        for pieces in ranges:
            writer = pages.RangeWriter(fd, len(expected), len(expected := expected + b"".join(pieces)))
            for piece in pieces:
                writer.write(np.frombuffer(piece, np.uint8))
            edges += writer.finish()
    pages.write_edges(path, edges)
    assert path.read_bytes() == expected and all(len(data) < 16 for _, data in edges)


def test_one_more_column_is_a_declaration(project, shrink, monkeypatch):
    shrink(1024)
    encode, texts, encoded = Encoding.encode, prose(100), []

    def with_mask(self, text):
        columns, n_lost = encode(self, text)
        encoded.append(text)
        return columns | {"flags": (columns["tokens"] % 2).astype("u1")}, n_lost

    monkeypatch.setitem(COLUMNS, "flags", Column("token", "u1"))
    monkeypatch.setattr(Encoding, "encode", with_mask)
    project.write({"a.jsonl": jsonl(*texts)}).build()
    n_cold = len(encoded)
    project.write({"a.jsonl": jsonl("first", *texts)}).build()
    assert project.documents("a") == ["first", *texts] and len(encoded) - n_cold < n_cold / 4
    expected = (project.read("tokens/a.h5")["tokens"] % 2).tolist()
    assert [project.read(f"{asset}/a.h5")["flags"].tolist() for asset in ("tokens", "adaptive")] == [expected] * 2


@pytest.mark.parametrize("state", ["sound", "damaged", "absent"])
def test_ids_are_read_again_only_if_their_stored_counts_are_not_sound(project, shrink, monkeypatch, state):
    shrink(1024)
    project.write({"a.jsonl": jsonl(*prose(50))}).build()
    if state == "damaged":
        flip(project, "tokens/a.h5", "id_counts", ord("e"))
    elif state == "absent":
        with h5py.File(project.out / "tokens/a.h5", "r+") as file:
            del file["id_counts"]
    (project.out / "counts/a.h5").unlink()
    count_task, tasks = counts.count_task, []
    monkeypatch.setattr(counts, "count_task", lambda parts: tasks.append(parts) or count_task(parts))
    project.build()
    assert project.read("counts/a.h5")["counts"].tolist() == np.bincount(project.read("tokens/a.h5")["tokens"]).tolist()
    assert bool(tasks) == (state != "sound")


def test_tasks_grow_with_the_input_up_to_a_limit():
    def sizes(n_megabytes):
        return [sum(task) >> 20 for task in Pool(ComputeSettings(2)).in_tasks([1 << 20] * n_megabytes, int)]

    assert sizes(20) == [8, 8, 4]
    assert len(sizes(1024)) == len(sizes(10_240)) == 2 * pool.TURNS_PER_WORKER
    assert max(sizes(100_000)) == 256


def test_positions_past_two_to_the_32(tmp_path):
    """The file is sparse: only its last part is written."""
    first, facts = (1 << 32) + 5, {"separator": SEPARATOR, "bos": -1, "vocab_size": 257, "vocabulary": "v"}
    datasets = {
        "tokenizer": np.frombuffer(json.dumps(byte_tokenizer()).encode(), np.uint8),
        "docs": Reserved(3, "<i8"),
        "hashes": Reserved(3, "<u8"),
        "tokens": Reserved(first + 5, "<u2"),
    }
    file = write_file(tmp_path / "big.h5", datasets, facts | {"fingerprint": "f", "split": "train", "family": "big"})
    ids = np.array([SEPARATOR, 104, 105, SEPARATOR, 33], "<u2")
    columns = {"tokens": ids, "docs": np.array([0, 3]), "hashes": np.array([1, 2], "<u8")}
    part = StoredPart(b"", *measure(columns), 0, file, first, 1)
    pages.write_edges(file.path, write_parts(file, [part], [columns]))
    with h5py.File(file.path) as plain:
        assert plain["docs"][1:].tolist() == [first, first + 3]
        assert plain["tokens"][first:].tolist() == ids.tolist()
    assert part.read()["docs"][1] == 3
    assert [tok_assets.open(file.path).text(number) for number in (1, 2)] == ["hi", "!"]
