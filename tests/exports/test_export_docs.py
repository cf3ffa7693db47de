"""The manual's commands and settings, run on the sample."""

import re
import shlex
from dataclasses import fields

from support import REPOSITORY, TRAINED

from tok_assets.exports.formats import FORMATS
from tok_assets.exports.settings import ExportOptions

MANUAL = (REPOSITORY / "docs/exports.md").read_text()


def snippets(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_every_format_and_option_has_its_row():
    for name in [*FORMATS, *(option.name for option in fields(ExportOptions))]:
        assert f"\n| `{name}` |" in MANUAL


def test_the_export_commands_and_settings_work(project):
    project.add_sample().configure(TRAINED + snippets("toml")[0]).command("build")
    for line in "".join(snippets("sh")).splitlines():
        project.command(*shlex.split(line)[1:])
    for name in "megatron/train.idx", "nanogpt/val.bin", "datatrove/train/train_000001.ds":
        assert (project.root / "exports" / name).stat().st_size
    by_command, by_asset = (folder / "exports/megatron/train.bin" for folder in (project.root, project.out))
    assert by_command.read_bytes() == by_asset.read_bytes()
