"""Conversations: a whole build, beside transformers' chat template as TRL runs it."""

import itertools
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

import make_corpora
import msgspec
from bench import COMMAND, HUB_TOKENIZERS, Bench
from huggingface_hub import snapshot_download
from inputs import texts_of
from measure import HERE, table

SIZES = (100, 500)
PEER_SIZES = (2, 100)  # The peer's rate is that between these two, so that its start does not count against it.


def conversations(bench: Bench) -> None:
    model = snapshot_download(HUB_TOKENIZERS["Llama 3"], allow_patterns=["tokenizer*", "special*", "chat_template*"])
    peer_seconds = []
    for megabytes in PEER_SIZES:
        source = folder_of(bench, megabytes)
        peer = bench.peer_python, HERE / "peer_chat.py", model, source / "chat.jsonl", bench.home / "peer.parquet"
        peer_seconds.append(bench.cold([source], *peer).seconds)
    peer_rate = (PEER_SIZES[1] - PEER_SIZES[0]) / (peer_seconds[1] - peer_seconds[0])
    start = peer_seconds[0] - PEER_SIZES[0] / peer_rate
    rows: list[list[object]] = []
    for megabytes in SIZES:
        bench.configure({"chat": (source := folder_of(bench, megabytes))}, tokenizer=f'load = "{model}"')
        ours = bench.cold([source], COMMAND, "build")
        rate, peers = megabytes / ours.seconds, start + megabytes / peer_rate
        rows.append([megabytes, ours.seconds, rate, round(ours.megabytes), rate / peer_rate, peers / ours.seconds])
    header = ["MB", "Seconds", "MB/s", "Peak MB", "Times the peer's rate", "The same, with the peer's start"]
    table(f"Conversations (the peer: {peer_rate:.2f} MB/s, after {start:.1f} s)", header, rows)
    shutil.rmtree(bench.out)


def folder_of(bench: Bench, megabytes: int) -> Path:
    def content() -> Iterator[tuple[str, bytes]]:
        data, records = bytearray(), made_up(bench)
        while len(data) < megabytes * 1e6:
            data += msgspec.json.encode(next(records)) + b"\n"
        yield "chat.jsonl", bytes(data)

    if not (folder := bench.inputs.root / f"conversations-{megabytes}").exists():
        make_corpora.write(folder, content())
    return folder


def made_up(bench: Bench) -> Iterator[dict[str, object]]:
    """Real prose, translations and code, cut into one to four questions and answers: about 3 KB a conversation."""
    draw = random.Random(0)
    corpora = [texts_of(bench.inputs.get(name)) for name in ("prose", "multilingual", "code")]
    texts = (text for some in itertools.zip_longest(*corpora, fillvalue="") for text in some)
    sizes = itertools.cycle([(20, 500), (200, 1600)])
    turns = (turn for text in texts for turn in cut(text, (draw.randint(*bounds) for bounds in sizes)))
    while True:
        roles = ["user", "assistant"] * draw.randint(1, 4)
        yield {"messages": [{"role": role, "content": next(turns)} for role in roles]}


def cut(text: str, sizes: Iterator[int]) -> Iterator[str]:
    start = 0
    while start < len(text):
        yield text[start : (start := start + next(sizes))]
