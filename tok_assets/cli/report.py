"""`tok-assets report`. The page is templates/report.html. It reads no text and no tokens, so size costs it little."""

import importlib.metadata
import time
import tomllib
from argparse import Namespace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import tomlkit

from tok_assets import __version__
from tok_assets.cli.common import open_run
from tok_assets.cli.terminal import say, short
from tok_assets.errors import printable, require
from tok_assets.graph.added_sources import remembered
from tok_assets.graph.built import all_built
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED
from tok_assets.graph.status import removed_corpora, status_of
from tok_assets.graph.totals import pictures_of, totals_of
from tok_assets.runtime.files import write_bytes
from tok_assets.runtime.progress import human_bytes
from tok_assets.settings import find_settings_file
from tok_assets.sources.listing import without_password


def run(arguments: Namespace) -> None:
    out = Path(arguments.out)
    # A slip of the shell's completion must not replace a source or the settings.
    require(out.suffix.lower() in (".html", ".htm"), f"{out}: the report is a web page. End its name with .html")
    with open_run(arguments.config) as run:
        page = _page(run, find_settings_file(arguments.config))
    write_bytes(out, printable(page).encode())
    say(f"Wrote {short(out)}. It quotes a few of the documents that were left out, if any were.")


def _page(run: Run, settings_file: Path | None) -> str:
    corpora = all_built(run, sorted({*run.sources, *run.store.names()} - {*removed_corpora(run)}))
    require(bool(corpora), f"Nothing is built in {run.store.root}. Run `tok-assets build`")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "size": human_bytes, "percent": "{:.1%}".format}
    return environment.from_string((files("tok_assets") / "templates/report.html").read_text("utf-8")).render(
        project=run.settings.root.name,
        date=time.strftime("%Y-%m-%d"),
        versions=f"tok-assets {__version__} and tokenizers {importlib.metadata.version('tokenizers')}",
        stale=_stale(run),
        corpora=corpora,
        totals_of=totals_of,
        pictures_of=lambda some: pictures_of(run, some),
        notes={name: _notes(run, name) for name in corpora},
        mixture=run.stored("mix") if "mix" in run.stages else None,
        tokenizer=run.stored("tokenizer").tokenizer.facts,
        settings=_settings(run, settings_file),
        fingerprints={name: _fingerprints(run, name) for name in (SHARED, *corpora)},
    )


def _stale(run: Run) -> dict[str, str]:
    """Why outputs are not what today's sources and settings would give, by corpus or shared stage."""
    status = status_of(run)
    reasons = {name: next(filter(None, status.corpora[name].values())) for name in status.stale}
    reasons |= {stage: reason for stage, reason in status.shared.items() if reason}
    return reasons | dict.fromkeys(removed_corpora(run), "its source is gone, so this page leaves it out")


def _notes(run: Run, name: str) -> list[str]:
    """What the build's summary says of the corpus, without the paths that only its own machine has."""
    stages = [run.stages["corpus"], run.stages["tokens"]] if name in run.sources else []
    lines = [line for stage in stages for line in stage.summary(run, name, run.stored(stage.name, name))]
    return [line.removeprefix(f"{name}: ").partition("; see ")[0] for line in lines]


def _fingerprints(run: Run, name: str) -> dict[str, str]:
    """Each output's version. That of `corpus` would differ in a copy of the project, so its text's is given."""
    stages = (stage for stage in run.stages.values() if stage.is_partitioned == bool(name))
    outputs = ((stage, value) for stage in stages if (value := run.stored(stage.name, name)))
    return {
        stage.name: value.fingerprint if stage.name == "corpus" else stage.version(value) for stage, value in outputs
    }


def _settings(run: Run, file: Path | None) -> str:
    """The settings with the corpora that --source added. Comments can hold secrets, and so are left out."""
    tables = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    for name, location in remembered(run.store).items():
        tables.setdefault("corpus", {}).setdefault(name, {}).setdefault("source", location)
    return tomlkit.dumps(_without_passwords(tables)).strip()


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(each) for key, each in value.items()}
    return without_password(value) if isinstance(value, str) else value
