import json

import pytest

from tok_assets import load_tokenizer


@pytest.fixture
def load(tmp_path):
    """Loads a spec from a folder that also has the JSON files in `beside`."""

    def from_spec(spec, beside=(), **options):
        for name, content in {"tokenizer.json": spec, **dict(beside)}.items():
            (tmp_path / name).write_text(json.dumps(content))
        return load_tokenizer(tmp_path, **options)

    return from_spec
