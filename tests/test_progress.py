"""What the progress lines say."""

from tok_assets.runtime import progress


def test_the_time_left_is_told_only_from_a_rate_that_was_seen(monkeypatch):
    clock, lines, told = [0.0], [], progress.Progress()
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    told.on_change.append(progress.as_lines(lines.append))
    advance = told.expect("Reading", 1_000_100)
    for clock[0], n_bytes in (3.0, 100), (5.0, 200_000):
        advance(n_bytes)
    assert lines == ["Reading: 100 B of 1 MB", "Reading: 200 kB of 1 MB, 100 kB/s, 8 s left"]
