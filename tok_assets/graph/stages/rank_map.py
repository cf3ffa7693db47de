"""The `rank_map` stage."""

from pathlib import Path

from tok_assets.arrays.rank_map import (
    map_fault,
    pinned_fingerprint,
    rank_fingerprint,
    settings_fingerprint,
    total_counts,
    write_rank_map,
)
from tok_assets.errors import UserError
from tok_assets.graph.run import Run
from tok_assets.graph.stage import Check
from tok_assets.graph.stages.array_stage import ArrayStage
from tok_assets.graph.stages.counts import facts_of_counts
from tok_assets.hdf5.file import ArrayFile
from tok_assets.settings import Settings


def map_is_ordered_permutation(run: Run, name: str, file: ArrayFile) -> str | None:
    """`map` and `inverse` undo each other, and ranks follow falling counts."""
    return map_fault(file)


class RankMapStage(ArrayStage):
    """Ids by falling count over all training corpora. A run that includes it is a build, and can change ids."""

    name = "rank_map"
    checks = (Check(map_is_ordered_permutation, is_blocking=True),)
    is_partitioned = False
    is_fit = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.is_enabled = settings.adaptive.enabled
        self._pinned = settings.resolve(settings.adaptive.load) if settings.adaptive.load else None
        self.inputs = ("tokenizer",) if self._pinned else ("counts",)

    def corpora(self, run: Run) -> list[str]:
        return run.training_corpora

    def settings_version(self) -> str:
        return settings_fingerprint(self.settings.adaptive)

    def fingerprint(self, run: Run, name: str) -> str:
        facts, table = run.input("tokenizer").tokenizer.facts, self.settings.adaptive
        if self._pinned:
            return pinned_fingerprint(_open_pinned(self._pinned), facts, table)
        return rank_fingerprint((file.fingerprint for file in run.inputs("counts", self.corpora(run))), facts, table)

    def work(self, run: Run, name: str) -> tuple[ArrayFile, float]:
        facts, table = run.input("tokenizer").tokenizer.facts, self.settings.adaptive
        version = self.fingerprint(run, name)
        if self._pinned:
            pinned = _open_pinned(self._pinned)
            counts, cutoffs = pinned["counts"], [] if table.clusters else pinned["cutoffs"].tolist()
        else:
            counts, cutoffs = total_counts(run.inputs("counts", self.corpora(run)), facts.vocab_size), []
        return write_rank_map(run.store.scratch, counts, cutoffs, facts, table, version), 0.0

    def why_stale(self, run: Run, name: str, stored: ArrayFile) -> str:
        return "the counts changed; a refresh keeps it, and a build would refit it"

    def why_not_kept(self, run: Run, stored: ArrayFile | None) -> str | None:
        if stored is None or map_fault(stored):
            return "missing or damaged"
        fit = run.latest("tokenizer")
        if not fit or stored.attributes["tokenizer_vocabulary"] != fit.tokenizer.facts.vocabulary:
            return "from another tokenizer"
        pinned = ArrayFile.open(self._pinned) if self._pinned and self._pinned.is_file() else stored
        is_same = pinned.attributes["vocabulary"] == stored.attributes["vocabulary"]
        return None if is_same and stored.attributes["settings"] == self.settings_version() else "from other settings"

    def publish(self, run: Run, name: str, draft: ArrayFile) -> ArrayFile:
        path, earlier = self.path(run.store, name), run.stored(self.name)
        if path.exists() and not (earlier and earlier.attributes["vocabulary"] == draft.attributes["vocabulary"]):
            kept = run.store.keep_in_history(path, earlier.fingerprint if earlier else "damaged")
            changed = f'The adaptive ids have changed. To go back, set [adaptive] load = "{kept}".'
            run.progress.notice(changed if earlier else f"The damaged rank map is now {kept}; adaptive ids may change.")
        return super().publish(run, name, draft)

    def facts(self, run: Run, name: str, value: ArrayFile) -> dict[str, object]:
        cutoffs = value["cutoffs"].tolist()
        return facts_of_counts(value, cutoffs) | {"cutoffs": ", ".join(map(str, cutoffs))}


def _open_pinned(path: Path) -> ArrayFile:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Set [adaptive] load to a rank_map.h5, or remove the key.")
    return ArrayFile.open(path)
