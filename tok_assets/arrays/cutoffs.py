"""Cluster borders for an adaptive softmax. docs/training.md explains the cost that they minimise."""

import numpy as np
import numpy.typing as npt

from tok_assets.errors import UserError
from tok_assets.hdf5.layout import Int64s

DIV_VALUE = 4  # torch's default: each tail cluster works at a quarter of the width of the one before.
WIDTH = 1024

Floats = npt.NDArray[np.float64]


def best_cutoffs(counts_by_rank: Int64s, n_clusters: int, *, width: int = WIDTH) -> list[int]:
    """The `cutoffs` that give `torch.nn.AdaptiveLogSoftmaxWithLoss` the least work on these counts.

    In units of `width` multiplications, every token costs the size of the head, and a token in tail
    cluster k = 1, 2, ... costs (width + the cluster's size) / 4**k more. A vocabulary too small for
    `n_clusters` gets as many as it has room for. Takes O(n_clusters * n_ids * log n_ids).
    """
    n_ids = len(counts_by_rank)
    if n_clusters < 1:
        raise UserError(f"An adaptive softmax needs at least 1 tail cluster, not {n_clusters}. Raise `clusters`.")
    if n_ids < 2:
        raise UserError("An adaptive softmax needs at least 2 ids. Use a larger vocabulary, or turn [adaptive] off.")
    n_clusters = min(n_clusters, n_ids - 1)
    counts = counts_by_rank if np.any(counts_by_rank) else np.ones(n_ids)
    below = np.concatenate([[0], np.cumsum(counts, dtype=np.float64)])

    # work[b] is the least work for the head and the clusters so far, if together they hold the ranks below b.
    work = np.arange(n_ids + 1) * below[-1]
    best_starts = []
    for cluster in range(1, n_clusters + 1):
        first_end = n_ids if cluster == n_clusters else cluster + 1
        work, starts = _add_cluster(work, below / DIV_VALUE**cluster, width, cluster, first_end)
        best_starts.append(starts)

    borders = [n_ids]
    for starts in reversed(best_starts):
        borders.insert(0, int(starts[borders[0]]))
    return borders[:-1]


def _add_cluster(work: Floats, below: Floats, width: int, first_start: int, first_end: int) -> tuple[Floats, Int64s]:
    """For each end from `first_end` on: the least work with one more cluster, and where that cluster starts.

    A cluster's cost obeys the quadrangle inequality, so the best start never falls as the end rises.
    Solving the middle end of a span of ends therefore splits the starts between its two halves. Each
    turn of the loop does so for all spans at once.
    """
    n_ids = len(work) - 1
    least, best = np.full(n_ids + 1, np.inf), np.zeros(n_ids + 1, np.int64)
    spans = np.array([[first_end], [n_ids], [first_start], [n_ids - 1]])
    while spans.size:
        low_end, high_end, low_start, high_start = spans
        middle = (low_end + high_end) // 2
        n_starts = np.minimum(high_start, middle - 1) - low_start + 1
        offsets = np.cumsum(n_starts) - n_starts
        starts = np.repeat(low_start - offsets, n_starts) + np.arange(n_starts.sum())
        ends = np.repeat(middle, n_starts)
        costs = work[starts] + (below[ends] - below[starts]) * (width + ends - starts)

        least[middle] = np.minimum.reduceat(costs, offsets)
        winners = np.flatnonzero(costs == least[ends])
        best[middle] = chosen = starts[winners[np.searchsorted(winners, offsets)]]

        spans = np.hstack([[low_end, middle - 1, low_start, chosen], [middle + 1, high_end, chosen, high_start]])
        spans = spans[:, spans[0] <= spans[1]]
    return least, best
