"""Deleting the outputs of corpora that are gone. Whatever may only be out of reach is kept, unless it is named."""

import shutil

from tok_assets.errors import UserError, suggestion
from tok_assets.graph import held_out
from tok_assets.graph.added_sources import forget, remembered
from tok_assets.graph.run import Run
from tok_assets.graph.status import removed_corpora
from tok_assets.sources.discovery import may_be_unmounted


def clean(run: Run, named: list[str]) -> tuple[list[str], list[str]]:
    """Returns the corpora whose outputs were deleted, and those without a source that were kept."""
    run.hold()
    removed = removed_corpora(run)
    doomed = _with_their_held_out(run, named) if named else [name for name in removed if _was_removed(run, name)]
    for name in doomed:
        held_out.note_removal(run, name)
        run.remove(name)
    forget(run.store, doomed)
    for folder in () if named else run.store.root.glob("work/*.unfinished"):
        shutil.rmtree(folder)
    return doomed, [name for name in removed if name not in doomed and not named]


def _with_their_held_out(run: Run, named: list[str]) -> list[str]:
    added = remembered(run.store)
    known = sorted({*run.store.names(), *added})
    for name in named:
        if name not in known:
            raise UserError(f"No corpus `{name}` has outputs. {suggestion(name, known)}")
        if name in run.sources and name not in added and run.sources[name].files:
            raise UserError(f"`{name}` still has its source, {run.sources[name].location}. Remove that first.")
    their_held_out = {f"{name}.{role}" for name in named for role in ("validation", "test")}
    has_own_source = {name for name in run.sources if name.rpartition(".")[0] not in added}
    return [name for name in known if name in named or name in their_held_out - has_own_source]


def _was_removed(run: Run, name: str) -> bool:
    """Whether the source was taken away on purpose. An empty or missing folder may be a disk that is not mounted."""
    if (corpus := run.stored("corpus", name)) is None:
        return not any(stage.path(run.store, name).is_file() for stage in run.stages.values() if stage.is_partitioned)
    return bool(run.sources and corpus.manifest.location) and not may_be_unmounted(corpus.manifest.location)
