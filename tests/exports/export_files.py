"""Readers of the trainers' formats, written from their layouts."""

import struct

import numpy as np
from training_files import SEP, as_lists, stream


def megatron_documents(path):
    index = path.with_suffix(".idx").read_bytes()
    magic, version, code, n, n_bounds = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, n_bounds) == (b"MMIDIDX\0\0", 1, n + 1)
    numbers = struct.unpack(f"<{n}i{n}q{n + 1}q", index[34:])
    assert numbers[2 * n :] == tuple(range(n + 1))
    ids = np.fromfile(path, {8: "<u2", 4: "<i4"}[code])
    assert len(ids) == sum(numbers[:n])
    return [ids[at // ids.itemsize :][:size].tolist() for size, at in zip(numbers[:n], numbers[n : 2 * n], strict=True)]


def datatrove_documents(path):
    name, n_tokens, _ = path.with_suffix(".ds.metadata").read_text().split("\n")
    ids, ends = np.fromfile(path, f"<u{name.split('|')[1]}"), np.fromfile(f"{path}.index", "<u8").tolist()
    assert len(ids) == int(n_tokens) == ends[-1]
    return as_lists(np.split(ids, ends[:-1]))


def llmc_ids(path):
    magic, version, n_tokens, *zeros = np.fromfile(path, "<i4", 256).tolist()
    ids = np.fromfile(path, {(20240520, 1): "<u2", (20240801, 7): "<u4"}[magic, version], offset=1024)
    assert (n_tokens, zeros) == (len(ids), [0] * 253)
    return ids.tolist()


def ended(docs, bos=-1):
    return [[*stream([doc], bos)[1:], SEP] for doc in docs]


def texts(path):
    """The documents of a file of bare uint16."""
    return "".join(map(chr, np.fromfile(path, "<u2"))).split(chr(SEP))[:-1]
