"""Any TOML gives settings that can be used, or a message."""

import dataclasses
import json
import typing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tok_assets.errors import UserError, printable
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.settings import Settings, parse_settings
from tok_assets.sources import names
from tok_assets.sources.settings import CorpusSettings
from tok_assets.tokenizer.settings import TrainSettings

TABLES = {name: kind for name, kind in typing.get_type_hints(Settings).items() if dataclasses.is_dataclass(kind)}
TABLES |= {"tokenizer.train": TrainSettings, "corpus.a": CorpusSettings}
KEYS = {name: [key.name for key in dataclasses.fields(kind)] for name, kind in TABLES.items()}
WORDS = ["", "text", "line", "skip", "csv", "utf-16", "hex", "megatron", "adaptive", "~", "~x/a", "\0", "\x1b[2J", "\n"]
TEXTS = st.sampled_from(WORDS) | st.text("a/*?[]!-^z.\\", max_size=8) | st.text(max_size=4)
SCALARS = (
    TEXTS.map(lambda text: json.dumps(text, ensure_ascii=False))
    | (st.integers(-2, 300) | st.integers()).map(str)
    | st.sampled_from(["true", "false", "0.5", "nan", "-inf", "1e99", "2026-01-01", "10:00:00", "{}", "9" * 5000])
    | st.just("0x" + "f" * 5000)
)
VALUES = SCALARS | st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3).map(", ".join).map("[{}]".format) | inner.map("{{a={}}}".format)
)


@st.composite
def files(draw):
    lines = []
    for table in draw(st.lists(st.sampled_from(["", "corpus", "[read]", *KEYS]), max_size=2, unique=True)):
        keys = draw(st.lists(st.sampled_from(KEYS.get(table, ["root", "corpus", *KEYS])), max_size=2, unique=True))
        lines += [f"[{table}]" * bool(table), *(f"{key} = {draw(VALUES)}" for key in keys)]
    return "\n".join(lines)


@settings(max_examples=400)
@given(files() | files() | st.text("[]=.\"'\n ad1{},\\", max_size=20))
def test_any_toml_gives_usable_settings_or_a_message(text):
    try:
        parsed = parse_settings(text, Path("/project"))
    except UserError as error:
        assert str(error) == printable(str(error)) and str(error).endswith((".", "?"))
        return
    assert fingerprint(parsed.read, parsed.tokenizer, parsed.adaptive, parsed.export)
    for path in (*dataclasses.astuple(parsed.paths), parsed.tokenizer.load, parsed.adaptive.load):
        assert parsed.resolve(path or "").resolve().is_absolute()
    for read in (parsed.read, *parsed.corpus.values()):
        reason = names.filter_reason("a/b.txt", read, may_hold_files=False)
        assert reason is None or read.include or read.exclude
