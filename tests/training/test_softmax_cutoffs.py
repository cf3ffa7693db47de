from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from training_files import quick

from tok_assets.arrays.cutoffs import best_cutoffs
from tok_assets.errors import UserError


def plain_work(counts, cutoffs, width):
    work = sum(counts) * width * (cutoffs[0] + len(cutoffs))
    for cluster, (start, stop) in enumerate(pairwise([*cutoffs, len(counts)]), 1):
        work += sum(counts[start:stop]) * Fraction(width, 4**cluster) * (width + stop - start)
    return work


@settings(quick, max_examples=200)
@given(
    st.lists(st.integers(0, 5) | st.integers(0, 2**30), min_size=2, max_size=18).filter(any),
    st.integers(1, 4),
    st.sampled_from([1, 4, 16, 1024]),
)
def test_no_other_cutoffs_take_less_work(counts, n_clusters, width):
    counts = sorted(counts, reverse=True)
    every_choice = list(combinations(range(1, len(counts)), min(n_clusters, len(counts) - 1)))
    cutoffs = best_cutoffs(np.array(counts), n_clusters, width=width)
    assert tuple(cutoffs) in every_choice
    assert plain_work(counts, cutoffs, width) == min(plain_work(counts, other, width) for other in every_choice)


def test_the_optimum_holds_for_zipf_counts():
    counts = 10**7 // np.arange(1, 1501)
    below = np.cumsum([0, *counts])
    first, second = np.ogrid[:1500, :1500]
    work = first * below[-1] + (below[second] - below[first]) * (1024 + second - first) / 4
    work += (below[-1] - below[second]) * (1024 + 1500 - second) / 16
    work[(first == 0) | (first >= second)] = np.inf
    assert best_cutoffs(counts, 2) == list(np.unravel_index(work.argmin(), work.shape))


def test_the_cost_model_is_what_torch_multiplies():
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    counts = (600 // np.arange(1, 201)).tolist()
    cutoffs = best_cutoffs(np.array(counts), 2, width=64)
    targets = torch.arange(200).repeat_interleave(torch.tensor(counts))
    with FlopCounterMode(display=False) as counter:
        torch.nn.AdaptiveLogSoftmaxWithLoss(64, 200, cutoffs)(torch.zeros(len(targets), 64), targets)
    assert counter.get_total_flops() == 2 * plain_work(counts, cutoffs, 64)


@pytest.mark.parametrize("counts", [[0, 0], [5, 0], [0] * 3, [0] * 1000, [9] + [0] * 999])
def test_torch_takes_the_cutoffs_of_degenerate_counts(counts):
    torch = pytest.importorskip("torch")
    layer = torch.nn.AdaptiveLogSoftmaxWithLoss(64, len(counts), best_cutoffs(np.array(counts), 2))
    assert layer.n_clusters == min(2, len(counts) - 1)


@pytest.mark.parametrize(("counts", "n_clusters"), [([3, 2, 1], 0), ([3], 1)])
def test_impossible_requests_are_refused(counts, n_clusters):
    with pytest.raises(UserError, match="at least"):
        best_cutoffs(np.array(counts), n_clusters)
