"""One process of a run under accelerate: accelerate_run.py FOLDER. It prints what it trained on, as JSON."""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator

import tok_assets


def train(folder):
    accelerator = Accelerator(cpu=True)
    torch.manual_seed(0)

    def prepare():
        accelerator.free_memory()
        model = torch.nn.Embedding(257, 257)
        loader = tok_assets.Loader(folder / "data/build/tokens/lines.h5", 10, 3, packing="whole", as_dict=True)
        return accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=1), loader.torch())

    def run(model, optimizer, batches, n_steps):
        for batch in islice(batches, n_steps):
            logits = model(batch["input_ids"])[:, :-1]
            accelerator.backward(torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch["labels"][:, 1:]))
            optimizer.step()
            optimizer.zero_grad()
            yield from (bytes(row[:-1]).decode() for row in batch["input_ids"].tolist())

    seen = list(run(*prepare(), 4))
    accelerator.save_state(folder / "checkpoint")
    accelerator.wait_for_everyone()
    model, optimizer, batches = prepare()
    accelerator.load_state(folder / "checkpoint")
    seen += run(model, optimizer, batches, None)
    return {"seen": seen, "processes": accelerator.num_processes, "weights": next(model.parameters()).sum().item()}


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    # The processes meet through a file, so that nothing listens beyond gloo's own sockets on loopback.
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    print(json.dumps(train(folder)))
    torch.distributed.destroy_process_group()
