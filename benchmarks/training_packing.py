"""The packing measurements that need a process of their own. Each prints its figures as JSON.

training_packing.py race TOKENS LENGTH ROUNDS    needs the trainers' environment
training_packing.py start TOKENS LENGTH
"""

import json
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))  # This checkout, whichever one the environment has installed.

from tok_assets import Loader, TokenFile

BATCH_SIZE = 32
N_BATCHES = 1000


def race(file: TokenFile, length: int, n_rounds: int) -> dict:
    """TRL gets the same ids as an Arrow table in memory, and like the loader it splits overlong documents."""
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    borders = np.append(file.docs, file.n_tokens).astype(np.int32)
    column = pa.ListArray.from_arrays(borders, file.tokens.astype(np.int32))
    table = datasets.Dataset(datasets.table.InMemoryTable(pa.table({"input_ids": column})), fingerprint="benchmark")

    def loader() -> Loader:
        return Loader(file, length, BATCH_SIZE, packing="whole", as_dict=True)

    def first_batch() -> int:
        next(iter(made := loader()))
        return made.course.order.epoch_size

    contenders = {
        "TRL's `pack_dataset`": lambda: len(pack_dataset(table, length, "bfd_split")),
        "`Loader`, to its first batch": first_batch,
        "`Loader`, through all its batches": lambda: sum(len(batch["labels"]) for batch in loader()),
    }
    figures = {name: {"seconds": []} for name in contenders}
    for _ in range(n_rounds):
        for name, pack in contenders.items():
            started = time.perf_counter()
            figures[name]["rows"] = pack()
            figures[name]["seconds"].append(time.perf_counter() - started)
    return figures


def start(file: TokenFile, length: int) -> dict:
    """Once batches are read, resident memory also counts the file's mapped pages, so its own memory is given apart."""
    started = time.perf_counter()
    loader = Loader(file, length, BATCH_SIZE, packing="whole", as_dict=True)
    seconds, peak = time.perf_counter() - started, megabytes("VmHWM")
    own = max(megabytes("RssAnon") for _ in islice(loader, N_BATCHES))
    return {"seconds": seconds, "peak": peak, "own": own}


def megabytes(kind: str) -> int:
    return round(int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) / 1000)


if __name__ == "__main__":
    job, path, *numbers = sys.argv[1:]
    print(json.dumps({"race": race, "start": start}[job](TokenFile(path), *map(int, numbers))))
