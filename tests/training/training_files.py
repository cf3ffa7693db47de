"""Token files written by the layout with plain h5py, from lists of ids."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from tok_assets.hdf5.layout import FORMAT_VERSION, id_dtype
from tok_assets.training.reader import TokenFile

ROOT = Path(__file__).parents[2]
SEP, BOS, PAD = 256, 257, 258  # The ids below are bytes.
VOCAB_SIZE = 259

quick = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
# Few distinct ids, so that equal documents are common; empty documents and inner separators too.
corpora = st.lists(st.lists(st.sampled_from([97, 98, SEP]), max_size=12), min_size=1, max_size=25)
start_tokens = st.sampled_from([-1, BOS])


def byte_tokenizer(specials=("<|endoftext|>", "<s>", "<pad>"), post_processor=None):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {name: 256 + n for n, name in enumerate(specials)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": vocab[name], "content": name, **flags} for name in specials],
        "post_processor": post_processor,
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True},
    }


def write_file(path, docs, *, bos=-1, adaptive=False, vocab_size=VOCAB_SIZE, tokenizer=None, hashes=None, **attributes):
    """Documents are texts or lists of plain ids. An adaptive file's map is `ranks(vocab_size)`."""
    docs = [list(doc.encode()) if isinstance(doc, str) else doc for doc in docs]
    dtype = id_dtype(vocab_size)
    rank_of = (ranks(vocab_size) if adaptive else np.arange(vocab_size)).astype(dtype)
    framed = [stream([doc], bos) for doc in docs]
    tokens = rank_of[stream(docs, bos)]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(".partial")
    with h5py.File(temporary, "w") as file:
        file["tokens"] = tokens
        file["docs"] = np.cumsum([0, *map(len, framed)], dtype=np.int64)[:-1]
        file["hashes"] = np.array(hashes or [_hash(doc) for doc in docs], np.uint64)
        file["tokenizer"] = np.frombuffer(json.dumps(tokenizer or byte_tokenizer()).encode(), np.uint8)
        if adaptive:
            file["map"], file["inverse"], file["cutoffs"] = rank_of, np.argsort(rank_of).astype(dtype), [10, 100]
        file.attrs.update(
            {
                "format_version": FORMAT_VERSION,
                "separator": int(rank_of[SEP]),
                "bos": int(rank_of[bos]) if bos >= 0 else -1,
                "vocab_size": vocab_size,
                "vocabulary": f"{vocab_size} {adaptive}",
                "fingerprint": hashlib.sha256(tokens.tobytes()).hexdigest(),
                "split": "train",
                "family": path.stem.split(".")[0],
            }
            | attributes
        )
    temporary.replace(path)
    return TokenFile(path)


def ranks(vocab_size=VOCAB_SIZE):
    """A map that is not its own inverse."""
    return np.roll(np.arange(vocab_size), 7)


def stream(docs, bos=-1):
    return [token for doc in docs for token in [SEP, *[bos] * (bos >= 0), *doc]]


def numbered(n_docs, name="doc"):
    """Distinct texts of uneven length."""
    return [f"{name} {number}" + "." * (number % 7) for number in range(n_docs)]


def as_lists(documents):
    return [list(doc.encode()) if isinstance(doc, str) else doc.tolist() for doc in documents]


def run_peer(script, *arguments):
    """Run a script beside the trainers' own packages, and return the JSON on its last line."""
    python = os.environ.get("TOK_ASSETS_PEER_PYTHON")
    if not python:
        pytest.skip("set TOK_ASSETS_PEER_PYTHON to a Python that has tests/trainers/requirements.txt")
    command = [python, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def _hash(doc):
    return xxh3_64_intdigest(bytes(doc) if max(doc, default=0) < 256 else repr(doc).encode())
