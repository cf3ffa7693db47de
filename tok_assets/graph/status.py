"""What is current, and why the rest is not. It goes by listings and fingerprints, and opens no source file."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tok_assets.errors import UserError
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Stage
from tok_assets.graph.store import Store

NOT_BUILT = "not built"

Reasons = dict[str, str | None]  # By stage: why its output is stale, or None if it is current.


@dataclass(frozen=True)
class Status:
    corpora: dict[str, Reasons]
    shared: Reasons

    @property
    def stale(self) -> list[str]:
        return [name for name, reasons in self.corpora.items() if any(reasons.values())]

    def reason(self, stage: str, name: str) -> str | None:
        return (self.shared if name == SHARED else self.corpora[name])[stage]


def status_of(run: Run) -> Status:
    run = run.as_stored()
    status = Status({name: {} for name in run.sources}, {})
    for stage in run.stages.values():
        for name, reasons in status.corpora.items() if stage.is_partitioned else [(SHARED, status.shared)]:
            try:
                reasons[stage.name] = _reason(run, stage, name, status)
            except UserError as error:
                reasons[stage.name] = str(error)
    return status


def needing_refresh(run: Run, status: Status, among: list[str]) -> list[str]:
    """The corpora that are stale or unrecorded. A stale export or mixture needs a run too, of any one corpus."""
    due = {*status.stale, *_unrecorded(run.store)}
    is_shared_stale = any(reason and not run.stages[stage].is_fit for stage, reason in status.shared.items())
    return [name for name in among if name in due] or (among[:1] if is_shared_stale and not status.stale else [])


def note_unrecorded(store: Store, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
    """Keep the list of corpora whose last run failed or was stopped. Dagster shows them so even if they are current."""
    known = _unrecorded(store)
    if (names := known.union(add).difference(remove)) != known:
        store.write_state("unrecorded", sorted(names))


def _unrecorded(store: Store) -> set[str]:
    return store.state("unrecorded", set[str]) or set()


def removed_corpora(run: Run) -> list[str]:
    """The corpora with outputs but no source. While `wiki` cannot be listed, `wiki.test` does not count as removed."""
    unknown = {name for name, source in run.sources.items() if source.error}
    return [name for name in run.store.names() if name not in run.sources and name.rpartition(".")[0] not in unknown]


def _reason(run: Run, stage: Stage[Any], name: str, status: Status) -> str | None:
    if name != SHARED and not stage.inputs and (error := run.sources[name].error):
        return error
    stored = run.stored(stage.name, name)
    if stage.is_fit and not run.never_fitted(stage.name) and (fault := stage.why_not_kept(run, stored)):
        return f"{fault}; run `tok-assets build`"
    if stored is None:
        return "damaged" if stage.path(run.store, name).is_file() else NOT_BUILT
    for upstream in (run.stages[each] for each in stage.inputs if not run.stages[each].is_fit):
        names = [SHARED] if not upstream.is_partitioned else [name] if stage.is_partitioned else stage.corpora(run)
        if any(status.reason(upstream.name, each) for each in names):
            return stage.why_stale(run, name, stored) if stage.is_fit else f"`{upstream.name}` is stale"
    return None if stage.is_current(run, name, stored) else stage.why_stale(run, name, stored)
