from itertools import islice

import pytest
from training_files import as_lists, numbered, write_file

from tok_assets.errors import UserError
from tok_assets.training.loader import Loader

torch = pytest.importorskip("torch")


def rows(batches):
    return [as_lists(batch) for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_read_the_version_that_was_opened(tmp_path, start_method):
    parts = write_file(tmp_path / "a.h5", numbered(60)).hold_out(0.3)[0], write_file(tmp_path / "b.h5", numbered(9))
    plain = Loader(parts, 8, 4, doc_ids=True)
    expected = rows(plain), rows(plain)
    write_file(tmp_path / "a.h5", numbered(200, "replaced"))

    loader = Loader(parts, 8, 4, doc_ids=True)
    batches = loader.torch(num_workers=2, multiprocessing_context=start_method, persistent_workers=True)
    assert (rows(batches), rows(batches)) == expected
    assert isinstance(next(iter(batches)).targets, torch.Tensor)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_the_state_ignores_what_workers_fetched_ahead(tmp_path, options):
    file = write_file(tmp_path / "a.h5", numbered(60))
    expected = rows(Loader(file, 8, 4))
    batches, resumed = Loader(file, 8, 4).torch(**options), Loader(file, 8, 4)
    assert rows(islice(batches, 3)) == expected[:3]
    resumed.load_state_dict(batches.state_dict())
    assert rows(resumed) == rows(batches) == expected[3:]


def test_the_process_group_gives_the_rank(tmp_path):
    from torch.testing._internal.distributed.fake_pg import FakeStore  # A group without other processes or sockets.

    file = write_file(tmp_path / "a.h5", numbered(60))
    made_before = Loader(file, 8, 4)
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=2, world_size=3)
    try:
        assert rows(Loader(file, 8, 4)) == rows(made_before) == rows(Loader(file, 8, 4, rank=2, world_size=3))
    finally:
        torch.distributed.destroy_process_group()


def test_windows_are_a_dataset(tmp_path):
    windows = write_file(tmp_path / "a.h5", numbered(60)).windows(8)
    batches = torch.utils.data.DataLoader(windows, batch_size=5, num_workers=2)
    assert rows(batches) == rows(windows[start : start + 5] for start in range(0, len(windows), 5))


def test_ways_to_lose_the_place_are_refused(tmp_path):
    loader = Loader(write_file(tmp_path / "a.h5", numbered(60)), 8, 4)
    with pytest.raises(UserError, match=r"loader\.torch"):
        next(iter(torch.utils.data.DataLoader(loader, batch_size=None)))
    with pytest.raises(UserError, match="in_order"):
        loader.torch(in_order=False)
