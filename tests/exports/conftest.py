from dataclasses import asdict
from types import SimpleNamespace

import pytest

from tok_assets.exports import batch, run, split
from tok_assets.exports.settings import ExportOptions


@pytest.fixture
def export(tmp_path):
    """Exports into `out`, verifies that, and gives the data files. `export.report` is the last report."""

    def export(format, *files, mix=None, **options):
        arguments = (
            format,
            [file.path for file in files],
            tmp_path / "out",
            ExportOptions(**{"batch_tokens": 0} | options),
        )
        export.report = run.export(*arguments, mix=mix)
        export.said = "\n".join(export.report.lines())
        if all(file.path.exists() for file in files):
            run.export(*arguments, verifies=True, mix=mix)
        return [SimpleNamespace(path=tmp_path / "out" / file.name, **asdict(file)) for file in export.report.files]

    return export


@pytest.fixture
def small_steps(monkeypatch):
    """Tiny corpora then cross every border between batches, runs and chunks."""
    monkeypatch.setattr(batch, "CHUNK_TOKENS", 23)
    for name, value in {"BATCH_DOCS": 7, "RUN_TOKENS": 20, "LEAST_RUNS": 2, "SHUFFLED_TOKENS": 11}.items():
        monkeypatch.setattr(split, name, value)
