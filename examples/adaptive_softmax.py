"""Train a tiny language model on the sample, once with an adaptive softmax and once with a full one.

Run `tok-assets build`, then `python examples/adaptive_softmax.py [STEPS]`. Needs torch.
"""

import sys
import time
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from torch import Tensor, nn

import tok_assets

WIDTH, LENGTH, BATCH_SIZE = 128, 64, 8


class FullSoftmax(nn.Linear):
    """The usual output layer, called like the adaptive one."""

    def forward(self, hidden: Tensor, targets: Tensor) -> tuple[None, Tensor]:
        return None, nn.functional.cross_entropy(super().forward(hidden), targets)


def train(name: str, output_layer: nn.Module, loader: tok_assets.Loader, vocab_size: int, n_steps: int) -> float:
    """Print the loss as it falls. Returns the seconds per step in the output layer, forward and backward."""
    embedding, rnn = nn.Embedding(vocab_size, WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)
    optimizer = torch.optim.Adam(nn.ModuleList([embedding, rnn, output_layer]).parameters(), lr=0.01, fused=True)
    losses, seconds = [], 0.0
    for inputs, targets in islice(chain.from_iterable(repeat(loader.torch())), n_steps):
        hidden = rnn(embedding(inputs))[0].flatten(0, 1)
        detached = hidden.detach().requires_grad_()  # So that the output layer can be timed alone.
        start = time.perf_counter()
        _, loss = output_layer(detached, targets.flatten())
        loss.backward()
        seconds += time.perf_counter() - start
        hidden.backward(detached.grad)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    means = (f"{part.mean():.2f}" for part in torch.tensor(losses).chunk(5))
    print(f"{name:8}  loss {' -> '.join(means)}  output layer {1000 * seconds / n_steps:.1f} ms a step")
    return seconds / n_steps


def main(n_steps: int = 50) -> None:
    files = [tok_assets.open(path) for path in sorted(Path("data/build/adaptive").glob("*.h5"))]
    files = [file for file in files if file.split == "train"]
    if not files:
        sys.exit("data/build/adaptive has no training corpus. Run `tok-assets build` first.")
    vocab_size, cutoffs = files[0].vocab_size, files[0].cutoffs
    print(f"{vocab_size:,} ids, cutoffs {cutoffs}")

    torch.manual_seed(0)
    layers = {
        "adaptive": nn.AdaptiveLogSoftmaxWithLoss(WIDTH, vocab_size, cutoffs),
        "full": FullSoftmax(WIDTH, vocab_size),
    }
    adaptive, full = (
        train(name, layer, tok_assets.Loader(files, LENGTH, BATCH_SIZE), vocab_size, n_steps)
        for name, layer in layers.items()
    )
    print(f"The adaptive layer is {full / adaptive:.1f} times as fast.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
