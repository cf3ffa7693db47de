import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from training_files import quick

from tok_assets.training.packing import RowPlan, count_rows


def plain_best_fit(sizes, length):
    """How full each row is."""
    rows = []
    for size in sorted(sizes, reverse=True):
        fitting = [row for row in range(len(rows)) if rows[row] + size <= length]
        if fitting:
            rows[max(fitting, key=rows.__getitem__)] += size
        else:
            rows.append(size)
    return rows


@quick
@given(st.lists(st.integers(1, 40), max_size=120), st.integers(1, 30), st.sampled_from(["split", "cut", "drop"]))
def test_the_plan_is_best_fit_and_holds_each_piece_once(sizes, length, overlong):
    expected = [
        (document, start, min(start + length, size))
        for document, size in enumerate(sizes)
        for start in range(0, size, length)
        if size <= length or overlong == "split" or (overlong == "cut" and not start)
    ]
    sizes = np.array(sizes, np.int64)
    plan = RowPlan(sizes, length, overlong)
    counts, documents, starts, stops = plan.pieces(np.arange(len(plan)))
    assert sorted(zip(documents.tolist(), starts.tolist(), stops.tolist(), strict=True)) == expected
    fills = np.bincount(np.arange(len(plan)).repeat(counts), stops - starts)
    assert sorted(fills) == sorted(plain_best_fit([stop - start for _, start, stop in expected], length))
    assert count_rows(sizes, length, overlong) == len(plan)


def test_rows_come_in_the_order_of_their_first_documents():
    counts, documents, starts, stops = RowPlan(np.array([3, 6, 24, 7]), 10).pieces(np.arange(4))
    assert counts.tolist() == [2, 1, 1, 2]
    assert documents.tolist() == [1, 2, 2, 2, 3, 0]
    assert (starts.tolist(), stops.tolist()) == ([0, 20, 0, 10, 0, 0], [6, 24, 10, 20, 7, 3])
